import pytest

from tests.cli.conftest import address, folder, serve  # noqa: F401


@pytest.fixture
def data(folder):  # noqa: F811
    """The data dir."""
    (folder / "data").mkdir()
    return folder / "data"


@pytest.fixture
def two_hosts(serve, address, folder, data):  # noqa: F811
    """The addresses of two daemons that share no files. The first has `data`."""
    flags = ["--insecure", "--coordinator", address, "--chunk-size", "4KiB"]
    first = serve("--listen", address, "--data-dir", data, *flags)
    second = serve("--listen", "127.0.0.1:0", *flags)
    second.await_daemons(2)
    return [first.address, second.address]
