"""No client can take the server's memory, connections or time from the others."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.agents import Gate, echo
from tests.support.programs import wait_until
from tests.support.serving import client, half_sent, ok, refused, serving
from threadkeep import Agent, Message, limits
from threadkeep.server import create_app
from threadkeep.testing import FunctionModel

JSON = {"Content-Type": "application/json"}
HELLO = {"message": "hello"}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("threadkeep.server.bodies.PATIENCE_SECONDS", 0.3)


def upload(server, http, size):
    """A connection that has announced a body of that size, and sent none of it."""
    head = f"POST /api/artifacts?name=a HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n"
    return half_sent(server.url, f"{head}Authorization: {http.headers['authorization']}\r\n\r\n")


def status_of(connection, timeout=10):
    """The status that the server answers with, 0 if it hangs up, or None if it says nothing."""
    connection.settimeout(timeout)
    try:
        return int(connection.recv(4096)[9:12] or 0)
    except ConnectionResetError:
        return 0
    except TimeoutError:
        return None


def test_a_body_that_would_swell_when_parsed_is_refused_unparsed(serve, db_url):
    ada = serve().ada
    for swelling in ({"files": [{}] * 330_000}, {"metadata": {"a": [[]] * 330_000}}):
        for path in ("/api/chat", "/api/memory/facts"):
            assert refused(ada.post(path, json=HELLO | swelling)) == (413, "limit")
        disguised = json.dumps(HELLO | swelling).encode("utf-16")
        assert refused(ada.post("/api/chat", content=disguised, headers=JSON))[0] == 400
    too_many = ada.post("/api/chat", json=HELLO | {"files": [{}] * 20_000})
    assert "files has more than 10,000 items" in too_many.text


def test_metadata_that_would_slow_every_later_turn_is_refused(serve, db_url):
    ada = serve().ada
    for path, body in (("/api/chat", HELLO), ("/api/memory/facts", {"text": "Keeps bees"})):
        swollen = ada.post(path, json=body | {"metadata": {"a": [[]] * 3_000}})
        assert "metadata has more than 5,000 JSON values" in swollen.text
        assert ada.post(path, json=body | {"metadata": {"a": [1] * 4_000}}).is_success


def test_commas_in_text_and_uploaded_json_are_not_held_against_a_body(serve, db_url):
    ada, text = serve().ada, '[{"\\",' * 100_000
    ok(ada.post("/api/chat", json=HELLO | {"metadata": {"text": text}}))
    ok(ada.post("/api/artifacts?name=a.json", json=[[]] * 330_000))


JSON_VALUES = st.recursive(
    st.text('a,[{"\\') | st.integers(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('a,[{"\\'), inner),
)


@given(value=JSON_VALUES, step=st.integers(1, 9))
def test_values_are_counted_alike_however_the_body_is_cut(db_url, value, step):
    from threadkeep.server.bodies import ValueCounter

    def marks(node):
        if not isinstance(node, list | dict):
            return 0
        return max(len(node), 1) + sum(map(marks, node.values() if type(node) is dict else node))

    counter, data = ValueCounter(), json.dumps(value).encode()
    counts = [counter.add(data[at : at + step]) for at in range(0, len(data), step)]
    assert counts[-1] == marks(value)


def test_a_request_that_stops_half_way_is_closed(serve, db_url, impatient):
    server = serve()
    with ExitStack() as stack:
        silent, headless, refused_early = (
            stack.enter_context(half_sent(server.url, text))
            for text in (
                "",
                "GET /api/health HTTP/1.1\r\nHo",
                "POST /api/chat HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n",
            )
        )
        bodiless = stack.enter_context(upload(server, server.ada, 99))
        assert status_of(refused_early) == 401
        refused_early.sendall(b"{")
        wait_until(lambda: refused_early.recv(4096) == b"")
        assert [status_of(each) for each in (silent, headless, bodiless)] == [0, 0, 408]


def test_a_trickle_does_not_keep_a_request_open(serve, db_url, impatient):
    server = serve()
    for connection in (
        half_sent(server.url, "GET / HTTP/1.1\r\nA: "),
        upload(server, server.ada, 999),
    ):
        with connection, pytest.raises(ConnectionError):
            for _ in range(100):
                connection.sendall(b"a")
                time.sleep(0.05)


def test_a_turn_may_take_longer_than_a_client_may_be_silent(serve, db_url, impatient):
    ada = serve(FunctionModel(lambda _: time.sleep(0.7) or "late")).ada
    assert '"late"' in ada.post("/api/chat", json=HELLO | {"stream": True}).text


def test_idle_connections_make_room_for_a_request(store, db_url):
    app = create_app(Agent(echo(), store=store), work=False)
    secret = store.tokens.create("ada").secret
    with serving(app, max_connections=20) as url, client(url) as http, ExitStack() as stack:
        head = f"GET /api/me HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {secret}\r\n\r\n"
        known = stack.enter_context(half_sent(url, head))
        wait_until(lambda: known.recv(4096).endswith(b"}"))
        idle = [stack.enter_context(half_sent(url, "GET /")) for _ in range(40)]
        ok(http.get("/api/health"))
        assert (status_of(idle[0], 1), status_of(idle[-1], 0.1)) == (0, None)
        known.sendall(head.encode())
        assert status_of(known) == 200


def test_a_client_that_reads_nothing_is_dropped(serve, db_url, monkeypatch):
    monkeypatch.setattr("threadkeep.server.daemon._UNREAD_SECONDS", 0.1)
    server, size = serve(), 24 * limits.MB
    server.store.artifacts.save("a", bytes(size))
    head = "GET /api/artifact?name=a HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Authorization: Bearer {server.secret}"
    with half_sent(server.url, f"{head}\r\nConnection: close\r\n\r\n") as connection:
        connection.recv(1, socket.MSG_PEEK)
        time.sleep(1)
        assert len(connection.makefile("rb").read()) < size


def test_large_bodies_under_way_are_bounded_for_a_user_and_in_all(serve, db_url):
    server, size = serve(), limits.HTTP_BODY_BYTES
    with ExitStack() as stack:

        def statuses(http, count):
            return [
                status_of(stack.enter_context(upload(server, http, size)), 0.3 if n < count else 10)
                for n in range(count + 1)
            ]

        assert statuses(server.ada, 2) == [None, None, 429]
        assert statuses(server.admin, 6) == [*[None] * 6, 503]
        ok(server.bob.post("/api/chat", json=HELLO))
    wait_until(
        lambda: server.ada.post("/api/artifacts?name=a", content=bytes(limits.MB)).is_success
    )


def test_a_large_message_counts_until_its_turn_ends(serve, db_url, monkeypatch):
    monkeypatch.setattr("threadkeep.limits.HTTP_BODY_BYTES", 400_000)
    gate = Gate()
    ada = serve(FunctionModel(lambda _: gate() or "ok"), max_body_bytes=400_000).ada
    large = HELLO | {"metadata": {"text": "a" * 390_000}}
    assert [ada.post("/api/chat?wait=0", json=large).status_code for _ in "abc"] == [202, 202, 429]
    gate.open()
    wait_until(lambda: ada.post("/api/chat", json=large).is_success)


def test_a_page_of_large_messages_ends_early(serve, db_url, monkeypatch):
    server, sizes, after = serve(), [], {}
    server.store.user("ada").session("s").append(*[Message("user", "a" * 1000)] * 5)
    monkeypatch.setattr("threadkeep.limits.HTTP_BODY_BYTES", 2500)
    while after is not None:
        page = ok(server.ada.get("/api/session/messages", params={"session_id": "s"} | after))
        sizes.append(len(page["items"]))
        after = page["next"] and {"after": page["next"]}
    assert sizes == [2, 2, 1]


def test_one_run_has_few_streams_and_one_user_few_open_requests(serve, db_url):
    gate = Gate()
    server = serve(FunctionModel(lambda _: gate() or "ok"), max_turns=50)
    runs = [ok(server.ada.post("/api/chat?wait=0", json=HELLO), 202)["run_id"] for _ in range(4)]
    token = server.ada.headers["authorization"]
    with ExitStack() as stack:

        def stream(run):
            head = (
                f"GET /api/runs/{run}/stream HTTP/1.1\r\nHost: localhost\r\nAuthorization: {token}"
            )
            return status_of(stack.enter_context(half_sent(server.url, f"{head}\r\n\r\n")))

        assert [stream(runs[0]) for _ in range(33)] == [200] * 32 + [429]
        assert [stream(runs[1 + n % 3]) for n in range(74)] == [200] * 73 + [429]
        ok(server.bob.get("/api/me"))
    wait_until(lambda: server.ada.get("/api/me").is_success)
    gate.open()


def test_one_users_slow_requests_leave_threads_for_the_others(serve, db_url, monkeypatch):
    server, gate, held = serve(), Gate(), []
    monkeypatch.setattr("threadkeep.Session.delete", lambda _: held.append(1) or gate())
    with ThreadPoolExecutor(50) as pool:
        deletes = [pool.submit(server.ada.delete, "/api/session?session_id=s") for _ in range(50)]
        gate.reached()
        time.sleep(0.5)
        try:
            assert len(held) <= 8
            ok(server.bob.get("/api/sessions"))
        finally:
            gate.open()
        assert {each.result().status_code for each in deletes} == {404}


def test_a_user_who_has_used_their_time_waits_only_while_others_are_served(db_url, monkeypatch):
    import asyncio

    from threadkeep.server.shares import Shares

    spent, pauses = [0.0], []
    monkeypatch.setattr("time.process_time", lambda: spent[0])

    async def sleep(seconds):
        pauses.append(seconds)
        raise InterruptedError

    async def requests(*users):
        shares = Shares(10, 1)
        for user in users:
            async with shares.admit(user):
                spent[0] += 1

    monkeypatch.setattr("asyncio.sleep", sleep)
    asyncio.run(requests("ada", "ada", "ada", "bob", None, None))
    with pytest.raises(InterruptedError):
        asyncio.run(requests("ada", "bob", "ada"))
    assert pauses == [pytest.approx(3, abs=0.5)]
