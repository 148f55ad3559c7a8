"""Runs a module of this folder that builds a package."""

def _package_folder(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name)
    arguments = ctx.actions.args()
    arguments.add_all(["-B", "-m", "tools.package." + ctx.label.name, "--out", folder.path])
    for target, flag in ctx.attr.flags.items():
        arguments.add_all(flag, target.files)
    ctx.actions.run(
        executable = ctx.file._python,
        arguments = [arguments],
        inputs = depset(
            ctx.files.flags + ctx.files.srcs,
            transitive = [target[CcInfo].compilation_context.headers for target in ctx.attr.headers],
        ),
        outputs = [folder],
        mnemonic = "Package",
        progress_message = "Packing %{label}",
    )
    return [DefaultInfo(files = depset([folder]), runfiles = ctx.runfiles([folder]))]

package_folder = rule(
    doc = "A folder with the one file that NAME.py writes, since only it knows the file's name.",
    implementation = _package_folder,
    attrs = {
        "flags": attr.label_keyed_string_dict(allow_files = True, doc = "Files, and their flag."),
        "headers": attr.label_list(providers = [CcInfo], doc = "Libraries whose headers it reads."),
        "srcs": attr.label_list(allow_files = True, doc = "Its code, and what it reads by path."),
        "_python": attr.label(default = "@deps//:bin/python", allow_single_file = True),
    },
)
