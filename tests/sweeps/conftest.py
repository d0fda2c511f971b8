import pytest

from raysr.cluster import session


@pytest.fixture(scope="module")
def one_ray():
    """Shared by a module's sweeps, since starting it takes longer than they do."""
    with session.connected(None):
        yield
