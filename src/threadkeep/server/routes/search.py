"""What searches of memory and of documents both take."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from threadkeep.errors import ConfigError
from threadkeep.hits import Hits
from threadkeep.server import shapes
from threadkeep.server.access import Caller
from threadkeep.server.parameters import Body
from threadkeep.server.problems import Refusal
from threadkeep.server.shapes import Found


class Search(Body):
    query: str
    k: Annotated[int, Field(ge=1, le=1000)] | None = None
    """How many hits. The default is 10."""
    mode: Literal["hybrid", "keyword", "vector"] | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    min_relevance: Annotated[float, Field(ge=0, le=1)] | None = None
    shared: bool | None = None
    """For an admin: whether a search of a user's data covers the app's too."""
    groups: bool | list[str] | None = None
    """Which of the user's groups it covers: all (the default), none, or those with these ids."""
    explain: bool | None = None
    """Fill each hit's `explanation` with the signals behind its score."""

    def run(self, search: Callable[..., Hits], caller: Caller) -> Found:
        """An agent may be limited to some of the shared data, so a user cannot search it all."""
        if self.shared:
            caller.require_admin("search shared data")
        given = {name: value for name, value in self.given().items() if value is not None}
        try:
            return shapes.found(search(**given | {"shared": bool(self.shared)}), caller)
        except ConfigError as error:
            if self.mode != "vector":
                raise
            message = "This server has no vectors to search by. Use the mode 'hybrid' or 'keyword'."
            raise Refusal(422, "no_vectors", message) from error
