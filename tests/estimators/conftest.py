import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "thread_unsafe: a mark on scikit-learn's own tests")


@pytest.fixture
def global_random_seed():
    """scikit-learn's tests take their seed from this fixture."""
    return 42
