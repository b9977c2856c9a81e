from contextlib import ExitStack, closing

import pytest

from threadkeep.db import open_database
from threadkeep.search import Index


@pytest.fixture
def open_index(db_url):
    """Opens the test's database again, as another process would."""
    with ExitStack() as stack:

        def open_one(embedder="hashing", **options):
            db = stack.enter_context(closing(open_database(db_url)))
            return stack.enter_context(closing(Index(db, embedder, **options)))

        yield open_one


@pytest.fixture
def index(open_index):
    return open_index()
