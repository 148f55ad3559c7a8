# Checkpoints that released versions wrote. They are never written again.
[filegroup(
    name = name,
    srcs = glob([name + "/**"]),
    visibility = ["//tests:__subpackages__"],
) for name in [
    "format_1",
    "format_2",
]]
