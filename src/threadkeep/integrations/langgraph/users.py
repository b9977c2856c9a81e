"""The user that a LangGraph call is about."""

from langchain_core.runnables import RunnableConfig

from threadkeep.errors import InvalidInputError


def user_of(config: RunnableConfig | None, bound: str | None) -> str | None:
    """`configurable.user_id`, or else the user that the adapter was made for."""
    given = config.get("configurable", {}).get("user_id") if config else None
    if given is None:
        return bound
    if bound not in (None, str(given)):
        raise InvalidInputError(
            f"This adapter is for the user {bound!r}, but configurable.user_id is {given!r}. "
            "Leave out one of the two."
        )
    return str(given)
