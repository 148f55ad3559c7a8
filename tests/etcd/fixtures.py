"""For a conftest.py to import."""

import pytest

from tests.etcd.members import Etcd


@pytest.fixture
def etcd(tmp_path):
    with Etcd(tmp_path) as running:
        yield running


@pytest.fixture
def trio(tmp_path):
    with Etcd(tmp_path, members=3) as running:
        yield running
