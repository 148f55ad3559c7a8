from tests.cli.conftest import address, folder, serve, token  # noqa: F401
