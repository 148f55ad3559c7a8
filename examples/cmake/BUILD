# Only for the linter. tests/packaging builds the example as its users do.
cc_library(
    name = "average",
    srcs = ["average.cc"],
    deps = [
        "//client",
        "//tensor",
    ],
)

filegroup(
    name = "files",
    srcs = [
        "CMakeLists.txt",
        "average.cc",
    ],
    visibility = ["//tests:__subpackages__"],
)
