package(default_visibility = [
    "//cli:__subpackages__",
    "//server:__subpackages__",
    "//tests:__subpackages__",
    "//topology:__subpackages__",
])

cc_library(
    name = "machine",
    srcs = [
        "hardware.cc",
        "machine.cc",
        "model.cc",
        "pcie_tree.cc",
    ],
    hdrs = [
        "hardware.h",
        "machine.h",
        "model.h",
        "pcie_tree.h",
    ],
    deps = ["@deps//:absl"],
)
