"""C++ libraries from a .proto file."""

def cc_proto(name, src, imports = [], deps = []):
    """Defines NAME, the messages, and NAME_grpc, the services, which are slow to include.

    Args:
      name: the messages' library.
      src: the .proto file. Its import path is relative to this package.
      imports: the .proto files that it imports.
      deps: their message libraries.
    """
    stem = src.removesuffix(".proto")
    native.genrule(
        name = name + "_sources",
        srcs = [src] + imports,
        outs = [stem + end for end in [".pb.cc", ".pb.h", ".grpc.pb.cc", ".grpc.pb.h"]],
        cmd = "$(location @deps//:bin/protoc) -I%s " % native.package_name() +
              "--cpp_out=$(RULEDIR) --grpc_out=$(RULEDIR) " +
              "--plugin=protoc-gen-grpc=$(location @deps//:bin/grpc_cpp_plugin) " +
              "$(location %s)" % src,
        tools = ["@deps//:bin/grpc_cpp_plugin", "@deps//:bin/protoc"],
    )
    native.cc_library(
        name = name,
        srcs = [stem + ".pb.cc"],
        hdrs = [stem + ".pb.h"],
        copts = ["-w"],
        includes = ["."],
        deps = deps + ["@deps//:protobuf"],
    )
    native.cc_library(
        name = name + "_grpc",
        srcs = [stem + ".grpc.pb.cc"],
        hdrs = [stem + ".grpc.pb.h"],
        copts = ["-w"],
        deps = [name, "@deps//:grpc"],
    )
