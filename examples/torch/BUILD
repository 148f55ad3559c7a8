exports_files(
    [
        "diloco.py",
        "ratings.py",
        "train.py",
    ],
    visibility = ["//tests/torch:__pkg__"],
)
