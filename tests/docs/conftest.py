from tests.cli.conftest import folder, serve

__all__ = ["folder", "serve"]
