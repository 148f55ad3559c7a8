package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "rows",
    srcs = [
        "id_hash.h",
        "id_index.cc",
        "id_index.h",
        "initial_row.cc",
        "initial_row.h",
        "resizable_memory.cc",
        "resizable_memory.h",
        "row_list.cc",
        "row_store.cc",
        "row_store.h",
        "row_table.cc",
    ],
    hdrs = [
        "row_list.h",
        "row_table.h",
    ],
    deps = [
        "//server/store:fields",
        "//server/store:memory_budget",
        "//tensor",
        "//tensor:kernels",
        "//tensor:stepper",
        "@deps//:absl",
    ],
)
