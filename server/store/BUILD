package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "memory_budget",
    srcs = ["memory_budget.cc"],
    hdrs = ["memory_budget.h"],
    deps = ["//tensor"],
)

cc_library(
    name = "fields",
    hdrs = ["fields.h"],
    deps = ["//tensor"],
)

cc_library(
    name = "store",
    srcs = ["stored_key.cc"],
    hdrs = ["stored_key.h"],
    deps = [
        ":memory_budget",
        "//tensor",
        "//tensor:kernels",
    ],
)
