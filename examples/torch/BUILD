exports_files(
    ["train.py"],
    visibility = ["//tests/torch:__pkg__"],
)
