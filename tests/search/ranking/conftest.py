import pytest

from threadkeep import Store


@pytest.fixture
def local():
    """A store with the default embedder. Ranking is the same code on both databases."""
    with Store(":memory:") as store:
        yield store


@pytest.fixture(params=["local", "hashing", None])
def any_store(request):
    with Store(":memory:", embedder=request.param) as store:
        yield store
