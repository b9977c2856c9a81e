# The public names. `__init__.py` reads this file, and imports each on first use.

from .agent.agent import Agent
from .agent.builtin_tools import memory_tool
from .agent.config import AgentFile, Project
from .agent.events import StreamEvent
from .agent.extraction import Extractor
from .agent.tools import Question, Tool, ToolContext, tool
from .artifacts import Artifact, ArtifactInfo, Artifacts, BlobStore
from .context import (
    ContextReport,
    ContextRow,
    HistoryPolicy,
    LastTurns,
    NoHistory,
    Summarize,
    Window,
    estimate_tokens,
    extractive_summary,
)
from .errors import (
    AgentChangedError,
    CommandConflictError,
    ConfigError,
    ConflictError,
    ContextBudgetError,
    ContextOverflowError,
    DocumentError,
    EmbedderError,
    EmbedderMismatchError,
    InvalidInputError,
    LeaseLostError,
    LimitError,
    MissingExtraError,
    ModelError,
    NotFoundError,
    OutputError,
    RunAbandonedError,
    RunError,
    SchemaError,
    SessionArchivedError,
    SessionBusyError,
    SessionPausedError,
    StepLimitError,
    StorageError,
    StorageUnavailableError,
    ThinkingBindingError,
    ThreadkeepError,
    ToolError,
    WaitTimeoutError,
)
from .hits import Hit, Hits
from .knowledge import (
    Document,
    IngestFailure,
    IngestProgress,
    IngestReport,
    Knowledge,
    Receipt,
    Reranker,
)
from .memory import Entity, Extraction, Fact, Forgotten, Memory, Mention, ModelMemory, Source
from .memory.proposals import Excerpt, Proposal
from .messages import File, Message, Opaque, Part, Text, Thinking, ToolCall, ToolResult
from .models.base import Citable, Delta, Model, ModelRequest, ModelResponse, ToolSpec
from .models.embedders.base import Embedder
from .models.embedders.hashing import HashingEmbedder
from .models.embedders.local import LocalEmbedder
from .models.embedders.remote import RemoteEmbedder
from .models.prices import Price
from .models.provider import ProviderModel
from .models.reranker import HttpReranker, LocalReranker
from .pages import Page
from .parsers import Heading, Parsed, register_parser
from .recall.gather import Recall, Retriever
from .runs.actions import PendingAction
from .runs.audit import AuditReport, Event
from .runs.overview import RunInfo, SessionStatus
from .search import IndexStatus
from .sessions.foreign import MessageLog
from .sessions.formats.chat import from_openai, to_openai
from .sessions.heads import SessionInfo
from .sessions.state import State
from .store.app import Store
from .store.context import NextRequest
from .store.group import Group, Member
from .store.replies import Reply
from .store.runs import RunHandle
from .store.session import Session
from .store.tokens import NewToken, TokenInfo, Tokens
from .store.transfer.reports import (
    Check,
    CopyReport,
    DoctorReport,
    ExpiryReport,
    ExportReport,
    ImportReport,
)
from .store.usage import PricedUsage, UsageReport
from .store.user import User
from .usage import Usage

__all__ = [
    "Agent",
    "AgentChangedError",
    "AgentFile",
    "Artifact",
    "ArtifactInfo",
    "Artifacts",
    "AuditReport",
    "BlobStore",
    "Check",
    "Citable",
    "CommandConflictError",
    "ConfigError",
    "ConflictError",
    "ContextBudgetError",
    "ContextOverflowError",
    "ContextReport",
    "ContextRow",
    "CopyReport",
    "Delta",
    "DoctorReport",
    "Document",
    "DocumentError",
    "Embedder",
    "EmbedderError",
    "EmbedderMismatchError",
    "Entity",
    "Event",
    "Excerpt",
    "ExpiryReport",
    "ExportReport",
    "Extraction",
    "Extractor",
    "Fact",
    "File",
    "Forgotten",
    "Group",
    "HashingEmbedder",
    "Heading",
    "HistoryPolicy",
    "Hit",
    "Hits",
    "HttpReranker",
    "ImportReport",
    "IndexStatus",
    "IngestFailure",
    "IngestProgress",
    "IngestReport",
    "InvalidInputError",
    "Knowledge",
    "LastTurns",
    "LeaseLostError",
    "LimitError",
    "LocalEmbedder",
    "LocalReranker",
    "Member",
    "Memory",
    "Mention",
    "Message",
    "MessageLog",
    "MissingExtraError",
    "Model",
    "ModelError",
    "ModelMemory",
    "ModelRequest",
    "ModelResponse",
    "NewToken",
    "NextRequest",
    "NoHistory",
    "NotFoundError",
    "Opaque",
    "OutputError",
    "Page",
    "Parsed",
    "Part",
    "PendingAction",
    "Price",
    "PricedUsage",
    "Project",
    "Proposal",
    "ProviderModel",
    "Question",
    "Recall",
    "Receipt",
    "RemoteEmbedder",
    "Reply",
    "Reranker",
    "Retriever",
    "RunAbandonedError",
    "RunError",
    "RunHandle",
    "RunInfo",
    "SchemaError",
    "Session",
    "SessionArchivedError",
    "SessionBusyError",
    "SessionInfo",
    "SessionPausedError",
    "SessionStatus",
    "Source",
    "State",
    "StepLimitError",
    "StorageError",
    "StorageUnavailableError",
    "Store",
    "StreamEvent",
    "Summarize",
    "Text",
    "Thinking",
    "ThinkingBindingError",
    "ThreadkeepError",
    "TokenInfo",
    "Tokens",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolSpec",
    "Usage",
    "UsageReport",
    "User",
    "WaitTimeoutError",
    "Window",
    "estimate_tokens",
    "extractive_summary",
    "from_openai",
    "memory_tool",
    "register_parser",
    "to_openai",
    "tool",
]
