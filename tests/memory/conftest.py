import pytest


@pytest.fixture
def ada(store):
    return store.user("ada")


@pytest.fixture
def memory(ada):
    return ada.memory
