"""One suite runs on both databases: ask for `store`, `open_store` or `db_url`."""

import gc
import os
import shutil
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import postgres
from tests.support.offline import OFFLINE
from tests.support.programs import skip_or_fail
from threadkeep import Store

# Tests talk only to loopback. Subprocesses inherit these too.
os.environ.update(
    OFFLINE,
    OPENBLAS_NUM_THREADS="1",  # Its idle threads spin, in each of hundreds of processes.
    PYTHONPATH=os.pathsep.join(str(Path(__file__).parents[1] / part) for part in ("src", "")),
)
for name in [*os.environ]:
    if name.startswith("THREADKEEP_") and not name.startswith("THREADKEEP_TEST_"):
        del os.environ[name]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # The frameworks' modules stay to the end, and each full collection would walk them again.
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_terminal_summary(terminalreporter):
    skipped = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in skipped.items():
        terminalreporter.write_line(f"{reason} ({count} tests)")


@pytest.fixture(scope="session")
def postgres_server_url():
    with postgres.server_url() as url:
        yield url or skip_or_fail("PostgreSQL")


@pytest.fixture(scope="session")
def recycled_schema(postgres_server_url):
    with closing(postgres.RecycledSchema(postgres_server_url)) as schema:
        yield schema


@pytest.fixture
def postgres_url(postgres_server_url):
    with postgres.empty_schema(postgres_server_url) as url:
        yield url


@pytest.fixture
def sqlite_url(tmp_path):
    return str(tmp_path / "store.db")


@pytest.fixture(scope="session")
def migrated_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("migrated") / "store.db"
    Store(path, embedder=None).close()
    return path


@pytest.fixture(params=["sqlite", "postgres"])
def db_url(request):
    """An empty database. For `open_store` it may already have its tables."""
    asked, own_url = set(request.fixturenames), f"{request.param}_url"
    if "open_store" not in asked or own_url in asked:
        yield request.getfixturevalue(own_url)
    elif request.param == "sqlite":
        yield shutil.copy(*map(request.getfixturevalue, ("migrated_file", own_url)))
    else:
        with request.getfixturevalue("recycled_schema").lend() as url:
            yield url


@pytest.fixture
def open_store(db_url):
    """Opens the test's database again, as another process would. Keywords only, by default."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Store(db_url, **{"embedder": None, **options}))


@pytest.fixture
def store(open_store):
    return open_store()
