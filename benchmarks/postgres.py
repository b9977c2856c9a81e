"""Round trips in a turn, how many turns one server takes, and what works behind PgBouncer.

A round trip is a wait for the server, on any thread. Each call is made 48 times, so the mean has
the turns that also index the last 16 messages. The user who recalls has facts, a document and past
turns that all resemble each message. The real chat is `default_turn`'s.

For throughput, client processes with four threads each take turns on sessions of their own, with a
model that answers at once and recall off. The server waits for the disk, and shares the machine.
"""

import contextlib
import multiprocessing
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg

from benchmarks import live_chat
from benchmarks.embedding import RememberingEmbedder
from benchmarks.harness import arguments, publish
from benchmarks.peers import TEXT
from benchmarks.remarks import remarks
from benchmarks.turns import AGENT
from tests.support import postgres
from tests.support.agents import calling
from tests.support.programs import free_port, wait_until
from threadkeep import Agent, Message, StorageUnavailableError, Store, ToolCall, tool
from threadkeep.testing import FunctionModel

CALLS = 48


def port_of(url):
    return int(re.search(r":(\d+)/", url)[1])


def count(call):
    """The median, the mean and the most, once connections are open."""
    counts = [postgres.round_trips(call) for _ in range(CALLS + 2)][2:]
    return statistics.median_low(counts), statistics.fmean(counts), max(counts)


def in_a_real_chat(user, chat):
    live_chat.load(user, chat[: live_chat.PAST])
    turns, reply = iter(live_chat.exchanges(chat[live_chat.PAST :])), ""
    agent = Agent(FunctionModel(lambda request: reply))

    def turn():
        nonlocal reply
        _, question, reply = next(turns)
        agent.run(question, session=user.session("s"))

    return count(turn)


def round_trips(url, data):
    said = remarks(seed=2)
    with Store(url, embedder=RememberingEmbedder()) as store:
        user = store.user("ada")
        user.memory.add_many(next(said) for _ in range(50))
        store.knowledge.add_text(" ".join(next(said) for _ in range(50)))
        plain, tools, recalling = (store.user(name).session("s") for name in ("b", "c", "ada"))
        caller = Agent(calling(ToolCall("f")), tools=[tool(name="f")(lambda: "ok")], recall=False)
        default = Agent(FunctionModel(lambda request: next(said)))
        calls = {
            "Append": lambda: plain.append(Message("user", TEXT)),
            "Read the last 20 messages": lambda: plain.messages(20),
            "A turn, recall off": lambda: AGENT.run(TEXT, session=plain),
            "The same with a command id": lambda: AGENT.run(
                TEXT, session=plain, command_id=next(said)
            ),
            "A turn with one tool call": lambda: caller.run(TEXT, session=tools),
            "A search of memory": lambda: user.memory.search(next(said)),
            "A turn with recall": lambda: default.run(next(said), session=recalling),
        }
        rows = [[name, *count(call)] for name, call in calls.items()]
        for chat in live_chat.real_chats(data, 1):
            rows.append(["The same in a real chat", *in_a_real_chat(store.user("bo"), chat)])
    publish("round_trips", ["On PostgreSQL", "Round trips", "Mean", "Most"], rows)


def _client(url, duration):
    def converse(store):
        session, count, end = store.user(os.urandom(4).hex()).session(), 0, time.time() + duration
        while time.time() < end:
            AGENT.run(TEXT, session=session)
            count += 1
        assert session.revision == 2 * count and session.verify_audit().ok
        return count

    began = time.process_time()
    with Store(url, embedder=None) as store, ThreadPoolExecutor(4) as pool:
        return sum(pool.map(converse, [store] * 4)), time.process_time() - began


def _busy_seconds():
    """The processor time that the whole machine has used."""
    ticks = [int(count) for count in Path("/proc/stat").read_text().split()[1:8]]
    return (sum(ticks) - ticks[3] - ticks[4]) / os.sysconf("SC_CLK_TCK")


def throughput(name, url, admin_url, duration):
    def stored():
        with psycopg.connect(admin_url) as admin:
            return admin.execute("SELECT pg_database_size(current_database())").fetchone()[0]

    size, busy = stored(), _busy_seconds()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        counts, spent = zip(*pool.starmap(_client, [(url, duration)] * 2), strict=True)
    turns, elsewhere = sum(counts), _busy_seconds() - busy - sum(spent)
    each = [sum(spent) / turns * 1000, elsewhere / turns * 1000, (stored() - size) // turns]
    return [name, turns / duration, *each]


@contextlib.contextmanager
def pgbouncer(url):
    """PgBouncer in transaction mode, with four server connections."""
    port = free_port()
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        Path(name, "users").write_text('"postgres" ""')
        Path(name, "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={port_of(url)}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {name}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 4\n"
        )
        user = "nobody" if os.geteuid() == 0 else None
        with subprocess.Popen(["pgbouncer", "-q", f"{name}/ini"], user=user) as bouncer:
            pooled = url.replace(f":{port_of(url)}/", f":{port}/")

            def answers():
                with contextlib.suppress(StorageUnavailableError), Store(pooled, embedder=None):
                    return True

            try:
                wait_until(answers)
                yield pooled
            finally:
                bouncer.kill()


def main():
    options = arguments(__doc__).parse_args()
    duration = 2 if options.quick else 10
    server = postgres.Server(postgres.find_binaries(), durable=True)
    try:
        round_trips(server.url, options.data)
        rows = [throughput("Directly", server.url, server.url, duration)]
        if shutil.which("pgbouncer"):
            with pgbouncer(server.url) as pooled:
                rows.append(throughput("Through PgBouncer", pooled, server.url, duration))
        else:
            print("Skipped PgBouncer: it is not installed.")
    finally:
        server.remove()
    header = ["Turns a second", "Client CPU ms a turn", "Server CPU ms a turn", "Bytes a turn"]
    publish("postgres", ["", *header], rows)


if __name__ == "__main__":
    main()
