filegroup(
    name = "files",
    srcs = ["worker.py"],
    visibility = ["//tests:__subpackages__"],
)
