exports_files([
    ".clang-tidy",
    "docs/performance.md",
])
