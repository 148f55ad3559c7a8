exports_files(
    [
        "diloco.py",
        "elastic.py",
        "ratings.py",
        "train.py",
    ],
    visibility = ["//tests/torch:__pkg__"],
)
