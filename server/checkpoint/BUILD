package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "checkpoint",
    srcs = [
        "folder.cc",
        "folder.h",
        "manifest.cc",
        "manifest.h",
        "reader.cc",
        "safetensors.cc",
        "safetensors.h",
        "subfolders.cc",
        "subfolders.h",
        "writer.cc",
        "//server/io:file_descriptor.h",
    ],
    hdrs = [
        "reader.h",
        "writer.h",
    ],
    deps = [
        "//proto:checkpoint",
        "//server/store:fields",
        "//tensor",
        "@deps//:absl",
        "@deps//:protobuf",
    ],
)
