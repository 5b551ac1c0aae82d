"""Fixtures that the device tests share."""

import pytest


@pytest.fixture
def cupy(emulated):
    import cupy

    return cupy
