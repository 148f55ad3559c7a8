"""Runs clang-tidy as build actions, so that Bazel caches each verdict by content."""

_FLAGS = [
    "-xc++",
    "-std=c++20",
    "-Wall",
    "-Wthread-safety",
    # The environment has GCC's built-in headers and not Clang's. Clang can read all of them but
    # the SIMD intrinsics, so the libraries are steered to their portable code.
    "-U__SSE__",
    "-U__SSE2__",
    "-DHWY_COMPILE_ONLY_EMU128",
    "-DHWY_DISABLE_CACHE_CONTROL",
]

# Prints only on failure, since even a clean run counts the warnings that it suppressed. The
# sandbox's folder is cut from the paths.
_COMMAND = 'verdict=$1; shift; "$@" >"$verdict" 2>&1 || { sed "s|^$PWD/||" "$verdict"; exit 1; }'

def _units(ctx):
    """Returns (main file, other inputs) for each run of clang-tidy.

    Reading the libraries' headers is most of a run's time, so a target's files are checked
    together. Highway's files include themselves, and stay alone.
    """
    rule = ctx.rule.files
    files = [f for f in getattr(rule, "srcs", []) + getattr(rule, "hdrs", []) if f.is_source]
    alone = [f for f in files if f in getattr(rule, "textual_hdrs", [])]
    together = [f for f in files if f.extension in ["cc", "h"] and f not in alone]
    if len(together) < 2:
        return [(f, []) for f in alone + together]
    unit = ctx.actions.declare_file("%s.tidy/all.cc" % ctx.label.name)
    ctx.actions.write(unit, "".join(['#include "%s"  // NOLINT\n' % f.path for f in together]))
    return [(f, []) for f in alone] + [(unit, together)]

def _compiler_arguments(ctx, contexts):
    arguments = ctx.actions.args()
    arguments.add_all(_FLAGS)
    for context in contexts:
        arguments.add_all(context.defines, format_each = "-D%s")
        arguments.add_all(context.local_defines, format_each = "-D%s")
        arguments.add_all(context.includes, before_each = "-I")
        arguments.add_all(context.quote_includes, before_each = "-iquote")
        arguments.add_all(context.system_includes, before_each = "-isystem")

    # These paths also tie each verdict to the environment, whose headers Bazel does not track.
    toolchain = ctx.attr._toolchain[cc_common.CcToolchainInfo]
    arguments.add_all(toolchain.built_in_include_directories, before_each = "-idirafter")
    return arguments

def _clang_tidy(target, ctx):
    if CcInfo not in target:
        return []
    private = [dep[CcInfo].compilation_context for dep in getattr(ctx.rule.attr, "implementation_deps", [])]
    contexts = [target[CcInfo].compilation_context] + private
    compiler_arguments = _compiler_arguments(ctx, contexts)
    verdicts = []
    for file, included in _units(ctx):
        verdict = ctx.actions.declare_file("%s.tidy/%s.txt" % (ctx.label.name, file.basename))
        ctx.actions.run_shell(
            command = _COMMAND,
            arguments = [
                verdict.path,
                ctx.file._clang_tidy.path,
                "--quiet",
                "--config-file=" + ctx.file._config.path,
                file.path,
                "--",
                compiler_arguments,
            ],
            inputs = depset(
                [file, ctx.file._clang_tidy, ctx.file._config] + included,
                transitive = [context.headers for context in contexts],
            ),
            outputs = [verdict],
            mnemonic = "ClangTidy",
            progress_message = "Linting %s" % ctx.label,
        )
        verdicts.append(verdict)
    return [OutputGroupInfo(clang_tidy = depset(verdicts))]

clang_tidy = aspect(
    implementation = _clang_tidy,
    attrs = {
        "_clang_tidy": attr.label(default = "@deps//:bin/clang-tidy", allow_single_file = True),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
)
