"""The limits of size, nesting and count. `docs/limits.md` lists the same values."""

from threadkeep.errors import LimitError

KB = 1024
MB = 1024 * KB
GB = 1024 * MB

# Three ids must fit in one PostgreSQL index row, which holds about 2,700 bytes.
ID_BYTES = 800
JSON_DEPTH = 100
METADATA_BYTES = 1 * MB
STATE_VALUE_BYTES = 16 * MB

MESSAGE_BYTES = 64 * MB
MESSAGES_PER_APPEND = 1_000_000
PINS_PER_SESSION = 1_000
QUEUED_TURNS = 1_000
PARALLEL_TOOL_CALLS = 32

ARTIFACT_BYTES = 64 * GB
IMPORT_FILE_BYTES = 4 * GB

FACT_CHARACTERS = 100_000
CARRIED_GROUPS = 10_000
SEARCH_RESULTS = 10_000

DOCUMENT_BYTES = 256 * MB
DOCUMENT_UNPACKED_BYTES = 512 * MB
DOCUMENT_PAGES = 10_000
DOCUMENT_NESTING = 200
DOCUMENT_CHUNKS = 200_000
DOCUMENT_ELEMENTS = 1_000_000
# In DOCX, a paragraph or a cell costs far more to read than any other element.
DOCUMENT_PARAGRAPHS = 100_000
DOCUMENT_CHARACTERS = 64_000_000
FRONT_MATTER_CHARACTERS = 64 * KB

AGENT_FILE_BYTES = 1 * MB
HTTP_BODY_BYTES = 32 * MB
HTTP_JSON_VALUES = 200_000
HTTP_LIST_ITEMS = 10_000
HTTP_FILES = 1_000
HTTP_RUN_FOLLOWERS = 32
HTTP_CONNECTIONS = 10_000


def check(what: str, amount: int, limit: int, unit: str = "bytes") -> None:
    """Refuse an `amount` above `limit`."""
    if amount > limit:
        raise LimitError(f"{what} has {amount:,} {unit}; the limit is {limit:,}.")
