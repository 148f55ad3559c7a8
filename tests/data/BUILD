# Checkpoints that released versions wrote. They are never written again.
filegroup(
    name = "format_1",
    srcs = glob(["format_1/**"]),
    visibility = ["//tests:__subpackages__"],
)
