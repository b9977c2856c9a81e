"""The HTTP API and the inspector, to serve alone or to mount in your own FastAPI app."""

from threadkeep.extras import needs_extra

with needs_extra("server", "The HTTP API"):
    from threadkeep.server.access import Caller
    from threadkeep.server.app import create_app

__all__ = ["Caller", "create_app"]
