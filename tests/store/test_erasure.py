import random
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.db.test_scrub import stored
from tests.store.transfer.test_moving import contents
from tests.support import sample
from tests.support.agents import Gate, calling, echo, texts
from tests.support.programs import wait_until
from threadkeep import Agent, Message, SessionBusyError, ThreadkeepError, ToolCall, ToolContext
from threadkeep.agent.extraction import Extractor
from threadkeep.memory import turn_index
from threadkeep.memory.proposals import Proposal
from threadkeep.search.large import catalogue
from threadkeep.testing import FunctionModel


def traces(store, pattern):
    """What matches in any letter case: in a SQLite database's files, or in PostgreSQL's rows."""
    db = store._resources.db
    data = stored(db.path) if db.dialect == "sqlite" else repr(contents(store)).encode()
    return {match.decode() for match in re.findall(pattern.encode(), data.lower())}


def rows_left(store):
    """The tables that hold anything but the app's embedder and its totals of usage."""
    return {name for name, rows in contents(store, {"tk_spaces", "tk_usage"}).items() if rows}


def test_erasing_a_user_empties_every_table_and_spares_everyone_else(open_store):
    store = open_store(embedder="hashing")
    # The scan looks for the stem, which a term of the index would hold too.
    sample.fill(store.user("Zyxquil@example.com"), "Zyxquillings")
    sample.fill(store.user("bob"), "Marmalade")
    assert traces(store, "zyxquil")
    assert store.user("Zyxquil@example.com").erase()
    assert not traces(store, "zyxquil")
    assert [user.id for user in store.users()] == ["bob"]
    assert store.doctor(deep=True).ok
    sample.check(store.user("bob"), "Marmalade")
    assert store.user("bob").erase()
    assert not store.user("bob").erase()
    assert rows_left(store) == set()


def test_erasing_a_user_removes_the_mirror_of_a_large_collection(open_store, monkeypatch):
    monkeypatch.setattr(catalogue, "BLOCK_REVISIONS", 64)
    ada = open_store(embedder="hashing", cache_bytes=0).user("ada")
    ada.session("s").append(*[Message("user", f"zqword {n}") for n in range(300)])
    assert ada.memory.search("zqword")
    wait_until(lambda: "tk_mirrors" in rows_left(ada.store))
    ada.erase()
    assert rows_left(ada.store) == set()
    assert not traces(ada.store, "zqword")


def test_deleting_every_session_leaves_only_what_is_the_users_own(open_store):
    ada = open_store(embedder="hashing").user("ada")
    sample.fill(ada, "Quillwort")
    for info in ada.sessions(archived=None):
        assert ada.session(info.id).delete()
    assert not traces(ada.store, "is called|inherited|popped|walrus|narwhal|broken|has an otter")
    assert not rows_left(ada.store) & {"tk_sessions", "tk_entries", "tk_runs", "tk_events"}
    assert ada.memory.get(key="city").text == "Lives in Bergen Quillwort"
    assert ada.store.doctor(deep=True).ok


def test_random_work_by_many_users_leaves_no_trace_of_the_erased(store):
    # It repeats the question alone: an answer that repeats another session's words keeps them.
    rng, agent = random.Random(7), Agent(FunctionModel(lambda request: request.question))
    users = {f"u{n}x": {} for n in range(24)}  # Each session's words, which forks share.
    serial = iter(range(10**6))

    def expected():
        kept = {
            word for sessions in users.values() for words in sessions.values() for word in words
        }
        return {f"zq{user}" for user, sessions in users.items() if sessions} | kept

    for step in range(1, 901):
        id = rng.choice(list(users))
        user, sessions, name = store.user(f"ZQ{id}"), users[id], f"s{rng.randrange(4)}"
        word, roll = f"zqw{next(serial)}x", rng.random()
        text = f"{word.upper()}ing " * rng.choice([1, 3, 20, 60, 500])
        if roll < 0.45:
            user.session(name).append(Message("user", text))
        elif roll < 0.55:
            user.session(name).artifacts.save(word, text)
        elif roll < 0.7:
            user.session(name).state[word] = text
        elif roll < 0.75:
            agent.run(text, session=user.session(name), command_id=word)
        elif roll < 0.85:
            name = "the user's own"
            user.memory.add(text, key=word) if roll < 0.8 else user.knowledge.add_text(
                text, id=word
            )
        else:
            user.memory.search("anything")
            continue
        sessions.setdefault(name, set()).add(word)
        if step > 400 and step % 20 == 0:
            if rng.random() < 0.5 or len(sessions) == 1 or name == "the user's own":
                user.erase()
                sessions.clear()
            else:
                user.session(name).delete()
                del sessions[name]
            assert traces(store, r"zq[uw]\d+x") == expected()
    assert store.doctor(deep=True).ok


def test_a_fork_keeps_only_the_prefix_it_reads_until_it_goes_too(store):
    parent = store.user("ada").session("parent")
    parent.append(Message("user", "zqshared"), Message("user", "zqlater"))
    fork = parent.fork(at=1)
    store.user("ada").memory.catch_up()
    parent.delete()
    assert (texts(fork), traces(store, "zq(?:shared|later)")) == (["zqshared"], {"zqshared"})
    fork.delete()
    assert not traces(store, "zqshared")


def test_clearing_erases_messages_and_keeps_the_rest(store):
    session = store.user("ada").session("s")
    result = calling(ToolCall("dump"))
    Agent(result, tools=[dump]).run("zqasked", session=session)
    session.state["kept"] = 1
    session.artifacts.save("kept", b"x")
    queued = Agent(echo()).submit("zqqueued", session=session, start=False)
    with pytest.raises(SessionBusyError):
        session.clear()
    queued.cancel()
    session.clear()
    assert not traces(store, "zq(?:asked|queued|dumped)")
    assert (session.messages(), session.state.all()) == ([], {"kept": 1})
    assert [info.name for info in session.artifacts.list()] == ["kept"]


def dump() -> str:
    return "zqdumped " * 50_000


@pytest.mark.parametrize("whole_user", [False, True])
@pytest.mark.parametrize("stage", ["model", "tool"])
def test_a_run_in_flight_writes_nothing_after_an_erasure(open_store, stage, whole_user):
    store, gate, ended = open_store(), Gate(), threading.Event()

    def write(context: ToolContext) -> str:
        try:
            gate()
            for attempt in (
                lambda: context.session.state.set("k", "zqlate"),
                lambda: context.session.append(Message("user", "zqlate")),
                lambda: context.session.artifacts.save("a", "zqlate"),
            ):
                with pytest.raises(ThreadkeepError):
                    attempt()
            return "zqlate " * 50_000
        finally:
            ended.set()

    model = calling(ToolCall("write"))
    if stage == "model":
        model = FunctionModel(lambda _: gate() or ended.set() or "zqlate")
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(
            Agent(model, tools=[write]).run, "zqask", session=store.user("zqada").session("s")
        )
        gate.reached()
        elsewhere = open_store().user("zqada")
        elsewhere.erase() if whole_user else elsewhere.session("s").delete()
        gate.open()
        with pytest.raises(ThreadkeepError):
            run.result(60)
    assert ended.wait(60)
    assert rows_left(store) == set()
    if not whole_user:  # A user's totals of usage outlast their sessions.
        assert not traces(store, "zq(?:late|ask)")
        elsewhere.erase()
    assert not traces(store, "zq(?:late|ask|ada)")


def test_an_extraction_in_flight_proposes_nothing_after_an_erasure(store):
    gate, ada = Gate(), store.user("ada")
    extractor = Extractor(lambda _: gate() or [Proposal("zqfact", "zqsaid")])
    Agent(echo(), extract=extractor).run("zqsaid", session=ada.session("s"))
    gate.reached()
    ada.erase()
    gate.open()
    store._resources.runtime.close()  # Waits for the background work.
    assert rows_left(store) == set()


def test_indexing_and_embedding_in_flight_add_nothing_after_an_erasure(open_store, monkeypatch):
    def embed(text):
        if "zqsaid" in text:
            open_store().user("ada").erase()
        return [1.0, len(text)]

    ada = open_store(embedder=embed).user("ada")
    ada.session("s").append(Message("user", "zqsaid"))
    ada.memory.catch_up()
    assert rows_left(ada.store) == set()
    ada.session("s").append(Message("user", "zqsaid"))
    prepare = turn_index.items.prepare
    monkeypatch.setattr(
        turn_index.items, "prepare", lambda items: embed("zqsaid") and prepare(items)
    )
    ada.memory.catch_up()
    assert rows_left(ada.store) == set()


LIVE = """
import sys
from threadkeep import Agent, Store
from threadkeep.search.large import catalogue
from threadkeep.testing import FunctionModel
ada = Store(sys.argv[1], embedder="hashing").user("ada")
agent = Agent(FunctionModel(lambda request: str(any("zq" in m.text for m in request.messages))))
for _ in sys.stdin:
    found = any("zq" in hit.text for hit in ada.memory.search("my otter"))
    print(found, agent.run("What is my otter called?", session=ada.session("s")).text, flush=True)
"""


@pytest.mark.parametrize("whole_user", [False, True])
def test_another_live_process_forgets_too(open_store, db_url, whole_user):
    ada = open_store(embedder="hashing").user("ada")
    ada.session("told").append(Message("user", "My otter is called zqname"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", LIVE, db_url], **pipes) as live:

        def ask():
            print(file=live.stdin, flush=True)
            return live.stdout.readline().split()

        assert ask() == ask() == ["True", "True"]
        ada.erase() if whole_user else ada.session("told").delete()
        assert ask() == ["False", "False"]
    assert not traces(ada.store, "zqname")


def test_erasing_while_a_user_is_busy_neither_deadlocks_nor_leaves_pieces(open_store):
    stores, stop = [open_store(), open_store()], threading.Event()
    jobs = [
        lambda ada: ada.session("s").append(Message("user", "hello")),
        lambda ada: ada.session("s").fork().state.set("k", 1),
        lambda ada: ada.session("s").artifacts.save("a", b"x") and ada.artifacts.save("a", b"y"),
        lambda ada: ada.memory.add("A fact", key="k") and ada.memory.search("hello"),
        lambda ada: ada.knowledge.add_text(str(random.random()), id="d"),
    ]

    def repeat(job):
        while not stop.wait(0.002):
            job(stores[0].user("ada"))

    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(repeat, job) for job in jobs]
        try:
            for _ in range(10):
                wait_until(stores[1].user("ada").sessions)
                stores[1].user("ada").erase()
        finally:
            stop.set()
        for job in running:
            job.result()
    assert stores[1].doctor(deep=True).ok
    stores[1].user("ada").erase()
    assert rows_left(stores[1]) == set()
