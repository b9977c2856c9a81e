from contextlib import ExitStack

import pytest

from tests.support.agents import echo
from tests.support.serving import client, serving
from threadkeep import Agent
from threadkeep.server import create_app


class Served:
    """A running server, with a client for an admin and for each of two users."""

    def __init__(self, stack, store, app):
        self.store, self.app, self._stack = store, app, stack
        self.url = stack.enter_context(serving(app))
        self.secret = store.tokens.create(admin=True).secret
        self.admin, self.nobody = self.client(self.secret), self.client(None)
        self.ada, self.bob = (self.client(store.tokens.create(u).secret) for u in ("ada", "bob"))

    def client(self, token):
        return self._stack.enter_context(client(self.url, token))


@pytest.fixture
def serve(open_store):
    """Each call starts another server on the test's database."""
    with ExitStack() as stack:

        def start(model=None, *, agent=None, lease_seconds=10, **options):
            store = open_store(lease_seconds=lease_seconds)
            served = Agent(model or echo(), store=store, **(agent or {}))
            return Served(stack, store, create_app(served, **{"grace": 1, **options}))

        yield start
