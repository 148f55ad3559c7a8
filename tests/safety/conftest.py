import os

import pytest

from tests.cli.conftest import address, folder, serve, token  # noqa: F401
from tests.end_to_end.certificates import Authority
from tests.safety import clients


@pytest.fixture(params=[clients.in_python, clients.in_cpp], ids=["python", "c++"])
def client(request):
    return request.param


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls") / "ours")


@pytest.fixture(scope="session")
def stranger(tmp_path_factory):
    """An authority that no daemon under test trusts."""
    return Authority(tmp_path_factory.mktemp("tls") / "theirs")


@pytest.fixture
def read_token(tmp_path):
    path = tmp_path / "read-token"
    path.write_text("only looking\n")
    return path


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("GRADKV_", "SLURM_")) or name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):
            monkeypatch.delenv(name)
