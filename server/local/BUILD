package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "pass",
    hdrs = [
        "local_pass.h",
        "local_reducer.h",
    ],
    deps = [
        "//tensor",
        "@deps//:absl",
    ],
)

cc_library(
    name = "local",
    srcs = [
        "cpu_reducer.cc",
        "local_back_end.cc",
        "pending_plan.cc",
        "scales.h",
        "thread_pool.cc",
        "tree_executor.cc",
        "tree_reducer.cc",
        "tree_slot.cc",
    ],
    hdrs = [
        "countdown.h",
        "cpu_reducer.h",
        "local_back_end.h",
        "pending_plan.h",
        "thread_pool.h",
        "tree_executor.h",
        "tree_reducer.h",
        "tree_slot.h",
    ],
    deps = [
        ":pass",
        "//device",
        "//device:cuda",
        "//tensor",
        "//tensor:kernels",
        "//topology:machine",
        "//topology/live",
        "//topology/plan",
        "@deps//:absl",
    ],
)
