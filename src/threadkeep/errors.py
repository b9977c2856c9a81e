"""Every error that Threadkeep raises. Each message says what happened and what to do."""


class ThreadkeepError(Exception):
    """The base of every error."""


# The caller's mistakes. Nothing was changed.


class InvalidInputError(ThreadkeepError, ValueError):
    """An argument or a file's content cannot be used."""


class LimitError(InvalidInputError):
    """Something is larger, deeper or more numerous than `threadkeep.limits` allows."""


class DocumentError(InvalidInputError):
    """A file cannot be read as a document. `cause` is a short code, such as `password_required`."""

    def __init__(self, message: str, cause: str = "unreadable") -> None:
        super().__init__(message)
        self.cause = cause


class ConfigError(ThreadkeepError):
    """A store, an agent or a model is set up in a way that cannot work."""


class ArgumentTypeError(InvalidInputError, ConfigError, TypeError):
    """An argument has a type that the call does not take, such as "false" in place of False."""


class MissingExtraError(ConfigError, ImportError):
    """An optional dependency is not installed."""


class NotFoundError(ThreadkeepError, LookupError):
    """The named thing does not exist in this scope."""


class ConflictError(ThreadkeepError):
    """The stored data is not what the caller expected it to be."""


class CommandConflictError(ConflictError):
    """A command id was used again with a different request."""


class AgentChangedError(ConflictError):
    """A run cannot be resumed because the agent's tools or instructions have changed."""


class SessionArchivedError(ConflictError):
    """An archived session takes no new messages."""


class SessionBusyError(ConflictError):
    """The session has an unfinished run."""


class SessionPausedError(SessionBusyError):
    """The session waits for a decision. `run_id` is the caller's own turn, if it stays queued."""

    def __init__(self, message: str, run_id: str | None = None) -> None:
        super().__init__(message)
        self.run_id = run_id


class WaitTimeoutError(ThreadkeepError, TimeoutError):
    """A wait for a run or a turn reached its timeout. The run itself goes on."""


class ToolError(ThreadkeepError):
    """Raise it in a tool to tell the model what went wrong.

    Its message goes to the model and into the session. Of any other exception, only the type does.
    """


# The database.


class StorageError(ThreadkeepError):
    """The database could not do what was asked."""


class StorageUnavailableError(StorageError):
    """The database cannot be reached or stayed locked. Trying again later may work."""


class SchemaError(StorageError):
    """The database was written by a newer Threadkeep."""


class EmbedderError(ThreadkeepError):
    """Text could not be embedded."""


class EmbedderMismatchError(ConfigError):
    """The stored vectors came from another embedder."""


# Failed runs.


class RunError(ThreadkeepError):
    """A run failed. Its session is still usable.

    If `retryable` is true, repeating the run's `command_id` resumes it.
    """

    retryable = False
    run_id: str | None = None


class ModelError(RunError):
    """The model could not be reached, or refused the request."""

    def __init__(self, message: str, *, retryable: bool = True, status: int | None = None) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.status = status


class ContextOverflowError(ModelError):
    """The provider says that the request is too long."""


class ThinkingBindingError(ModelError):
    """The provider refuses earlier thinking, since what precedes it or the account has changed."""


class ContextBudgetError(RunError):
    """The request cannot be made to fit `context_budget`."""

    retryable = True


class StepLimitError(RunError):
    """The model kept calling tools past `max_steps`."""


class OutputError(RunError):
    """The model's answer did not match the agent's `output` type."""

    retryable = True


class RunAbandonedError(RunError):
    """The run's process stopped, and a later turn closed the run."""


class LeaseLostError(RunError):
    """Another process took the run over, so this one may no longer write to it."""
