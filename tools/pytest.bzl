"""Python tests, run by the environment's pytest."""

def pytest(name, data = [], **kwargs):
    """Runs NAME.py. Imports start at the root and at client/python. --test_filter is pytest's -k.

    Args:
      name: the test, and its file without ".py".
      data: the modules that it imports and the files that it uses.
      **kwargs: passed on to sh_test.
    """
    file = name + ".py"
    native.sh_test(
        name = name,
        srcs = ["//tools:pytest.sh"],
        args = ["$(rootpath @deps//:bin/python)", "$(rootpath %s)" % file],
        data = [file, "@deps//:bin/python"] + data,
        **kwargs
    )
