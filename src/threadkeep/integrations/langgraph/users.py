"""The user that a LangGraph call is about."""

from langchain_core.runnables import RunnableConfig

from threadkeep.integrations.owners import agreed_user


def user_of(config: RunnableConfig | None, bound: str | None) -> str | None:
    """`configurable.user_id`, or else the user that the adapter was made for."""
    given = config.get("configurable", {}).get("user_id") if config else None
    return agreed_user(bound, given, "configurable.user_id")
