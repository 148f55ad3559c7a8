import pytest

from tests.deploy.lab import Lab, can_isolate, isolate


@pytest.fixture(scope="session")
def network():
    if not can_isolate():
        pytest.skip("this needs iproute2, and a user who may make namespaces")
    isolate()


@pytest.fixture
def lab(network, tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()
