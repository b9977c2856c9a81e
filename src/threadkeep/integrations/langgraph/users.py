"""Finds the user that a LangGraph call is about."""

from collections.abc import Mapping

from langchain_core.runnables import RunnableConfig

from threadkeep.errors import InvalidInputError
from threadkeep.framework_state import checkpoints
from threadkeep.integrations.owners import Owner
from threadkeep.scope import check_id

_ABSENT = object()


class Users(Owner):
    """A call's user is the adapter's own, its `user_id`, or else the owner of its thread."""

    def of(self, config: RunnableConfig | None) -> str | None:
        """None is no user: the call says so with `user_id=None`, or its thread has none."""
        options = config.get("configurable", {}) if config else {}
        if (named := self.named(config)) is not None or options.get("thread_id") is None:
            return named
        if "user_id" in options or context_user(config) is None:
            return None
        # Outside a run, LangGraph asks for a subgraph's state with a config of its own making.
        space = None if "__pregel_task_id" in options else options.get("checkpoint_ns")
        return self.of_thread(str(options["thread_id"]), space, prefer_nobody=not space)

    def named(self, config: RunnableConfig | None) -> str | None:
        """The user in `configurable.user_id` or the context's `user_id`, or the adapter's own."""
        configured = config.get("configurable", {}).get("user_id") if config else None
        if (given := context_user(config)) is None or given is _ABSENT:
            return self.view(configured, "configurable.user_id").scope.user or None
        if configured is not None and str(configured) != str(given):
            raise InvalidInputError(
                f"configurable.user_id is {configured!r}, but the context's user_id is {given!r}. "
                "Leave out one of the two."
            )
        return self.view(given, "the context's user_id").scope.user

    def of_thread(
        self, thread: str, space: str | None = None, *, prefer_nobody: bool = False
    ) -> str | None:
        """The owner of a thread that is named without its user."""
        if self.id is not None:
            return self.id
        db, app, name = self.store._resources.db, self.store.app, check_id(thread, "thread id")
        # Only a namespace that holds a task's id tells one user's thread from another's.
        if space and ":" in space:
            places = checkpoints.spaces(db, app, None, name)
            owners = [key.scope.user for key, found in places if found == space]
            if len(owners) == 1:
                return owners[0] or None
        owners = checkpoints.owners(db, app, name)
        if prefer_nobody and "" in owners:
            return None
        if len(owners) > 1:
            raise InvalidInputError(
                f"Several users have a thread {name!r}. To say whose you mean, give a `user_id`, "
                "or use Checkpointer(store, user=...)."
            )
        return next(iter(owners), "") or None


def context_user(config: RunnableConfig | None) -> object:
    """The `user_id` of the run's `context=`. None only if the context itself says so."""
    runtime = config.get("configurable", {}).get("__pregel_runtime") if config else None
    context = getattr(runtime, "context", None)
    if isinstance(context, Mapping):
        return context.get("user_id", _ABSENT)
    return getattr(context, "user_id", _ABSENT)


def has_context_user(config: RunnableConfig | None) -> bool:
    return context_user(config) not in (None, _ABSENT)
