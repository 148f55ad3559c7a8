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
    srcs = [
        "custody.cc",
        "dense_value.cc",
        "key_definition.cc",
        "stored_key.cc",
    ],
    hdrs = [
        "custody.h",
        "dense_value.h",
        "key_definition.h",
        "stored_key.h",
    ],
    deps = [
        ":fields",
        ":memory_budget",
        "//proto:checkpoint",
        "//proto:convert",
        "//server/rows",
        "//tensor",
        "//tensor:kernels",
        "//tensor:stepper",
    ],
)
