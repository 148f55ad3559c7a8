from tests.cli.conftest import address, folder, serve  # noqa: F401
from tests.etcd.fixtures import etcd, trio  # noqa: F401
