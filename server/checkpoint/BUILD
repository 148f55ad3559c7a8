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
        "reader.cc",
        "safetensors.cc",
        "subfolders.cc",
        "subfolders.h",
        "writer.cc",
    ],
    hdrs = [
        "manifest.h",
        "reader.h",
        "safetensors.h",
        "writer.h",
    ],
    deps = [
        "//proto:checkpoint",
        "//proto:json_string",
        "//server/io:file_descriptor",
        "//server/store:fields",
        "//tensor",
        "@deps//:absl",
        "@deps//:protobuf",
    ],
)
