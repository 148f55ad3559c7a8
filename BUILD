exports_files([
    ".clang-tidy",
    "docs/performance.md",
])

filegroup(
    name = "manual",
    srcs = ["README.md"] + glob(["docs/*.md"]),
    visibility = ["//tests:__subpackages__"],
)
