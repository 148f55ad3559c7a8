filegroup(
    name = "etcd",
    srcs = [
        "certificates.py",
        "members.py",
    ],
    visibility = ["//tests:__subpackages__"],
)
