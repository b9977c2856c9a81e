"""Durable sessions, bounded context, long-term memory, cited documents and crash-safe runs."""

from threadkeep.agent.agent import Agent
from threadkeep.agent.extraction import Extractor
from threadkeep.agent.file import AgentFile, Project
from threadkeep.agent.memory_tool import memory_tool
from threadkeep.agent.streaming import StreamEvent
from threadkeep.agent.tools import Question, Tool, ToolContext, tool
from threadkeep.artifacts import Artifact, ArtifactInfo, Artifacts, BlobStore
from threadkeep.context import *  # noqa: F403
from threadkeep.context.recall import Recall, Retriever
from threadkeep.errors import *  # noqa: F403
from threadkeep.hits import Hit, Hits
from threadkeep.knowledge import (
    Document,
    IngestFailure,
    IngestProgress,
    IngestReport,
    Knowledge,
    Receipt,
    Reranker,
)
from threadkeep.memory import (
    Entity,
    Extraction,
    Fact,
    Forgotten,
    Memory,
    Mention,
    ModelMemory,
    Source,
)
from threadkeep.memory.proposals import Excerpt, Proposal
from threadkeep.messages import File, Message, Opaque, Part, Text, Thinking, ToolCall, ToolResult
from threadkeep.models.base import Citable, Delta, Model, ModelRequest, ModelResponse, ToolSpec
from threadkeep.models.embedders.base import Embedder
from threadkeep.models.embedders.hashing import HashingEmbedder
from threadkeep.models.embedders.local import LocalEmbedder
from threadkeep.models.embedders.remote import RemoteEmbedder
from threadkeep.models.provider import ProviderModel
from threadkeep.models.reranker import HttpReranker
from threadkeep.paging import Page
from threadkeep.parsing import Heading, Parsed, register_parser
from threadkeep.runs.actions import PendingAction
from threadkeep.runs.audit import AuditReport, Event
from threadkeep.runs.overview import RunInfo, SessionStatus
from threadkeep.search import IndexStatus
from threadkeep.sessions.foreign import MessageLog
from threadkeep.sessions.formats.chat import from_openai, to_openai
from threadkeep.sessions.heads import SessionInfo
from threadkeep.sessions.state import State
from threadkeep.store.app import Store
from threadkeep.store.context import NextRequest
from threadkeep.store.handles import RunHandle
from threadkeep.store.replies import Reply
from threadkeep.store.session import Session
from threadkeep.store.transfer.reports import (
    Check,
    CopyReport,
    DoctorReport,
    ExportReport,
    ImportReport,
)
from threadkeep.store.user import User
from threadkeep.usage import Usage
