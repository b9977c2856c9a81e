import importlib
from pathlib import Path

import pytest


def framework(name):
    @pytest.fixture(name=name)
    def load():
        return importlib.import_module(f"tests.support.frameworks.{name}")

    return load


openai, langgraph, adk, pydantic_ai = map(framework, ("openai", "langgraph", "adk", "pydantic_ai"))


@pytest.fixture
def copies(sqlite_url):
    """Counts the copies of a text in the SQLite file, once its store is closed."""
    return lambda text: Path(sqlite_url).read_bytes().count(text.encode())
