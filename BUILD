exports_files([
    ".clang-tidy",
    "dev",
    "docs/performance.md",
    "environment.yml",
    "pyproject.toml",
])

filegroup(
    name = "manual",
    srcs = ["README.md"] + glob(["docs/*.md"]),
    visibility = ["//tests:__subpackages__"],
)
