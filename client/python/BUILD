# In the checkout, gradkv/v1 is a link to this rule's output.
genrule(
    name = "messages",
    srcs = ["//proto:gradkv/v1/gradkv.proto"],
    outs = [
        "gradkv/v1/gradkv_pb2.py",
        "gradkv/v1/gradkv_pb2.pyi",
    ],
    cmd = "$(location @deps//:bin/protoc) -Iproto --python_out=$(RULEDIR) --pyi_out=$(RULEDIR) $<",
    tools = ["@deps//:bin/protoc"],
)

filegroup(
    name = "python",
    srcs = glob([
        "gradkv/*.py",
        "gradkv/torch/*.py",
    ]) + [
        "gradkv/py.typed",
        ":messages",
    ],
    visibility = ["//visibility:public"],
)
