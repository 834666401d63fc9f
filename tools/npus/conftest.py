from tests.conftest import data, private_cache  # noqa: F401
