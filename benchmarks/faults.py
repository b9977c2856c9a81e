"""Breaks things on purpose, on both databases, and counts what was lost or repeated.

Clients send numbered turns with command ids, and write down each acknowledgement. Every turn calls
a tool that appends to a file. Afterwards the sessions are compared with those two files. The exit
status is 1 if anything is wrong. The full-disk cases mount a small tmpfs, which needs root.
"""

import contextlib
import itertools
import logging
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from benchmarks.harness import arguments, publish
from tests.support import postgres
from tests.support.programs import wait_until
from threadkeep import (
    Agent,
    LastTurns,
    LeaseLostError,
    RunAbandonedError,
    StorageUnavailableError,
    Store,
    ToolCall,
)
from threadkeep.testing import FunctionModel

LEASE_SECONDS = 1.0
FORK = multiprocessing.get_context("fork")


class Trial:
    """A database, and the files that say what ought to be in it."""

    def __init__(self, url, folder):
        self.store = Store(url, embedder=None, lease_seconds=LEASE_SECONDS)
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        self.after_effect = lambda: time.sleep(random.random() * 0.004)

        def charge(turn: str) -> str:
            self.write("effects", turn)
            self.after_effect()
            return "charged"

        model = FunctionModel(self._answer)
        self.agent = Agent(
            model, tools=[charge], history=LastTurns(1), recall=False, store=self.store
        )
        self.agent.run("warm-up:0", session="warm-up")

    @staticmethod
    def _answer(request):
        # The host's note on an earlier call may come between a result and this request.
        said = [message for message in request.messages if message.role != "system"]
        turn = next(m.text for m in reversed(said) if m.role == "user")
        return f"re {turn}" if said[-1].role == "tool" else ToolCall("charge", {"turn": turn})

    def path(self, name):
        return self._folder / name

    def write(self, name, line):
        with self.path(name).open("ab", buffering=0) as file:
            file.write(f"{line}\n".encode())

    def read(self, name):
        path = self.path(name)
        return path.read_text().splitlines() if path.exists() else []

    def send(self, session, turn):
        """Repeat a command until it has a final answer, as a careful client would."""
        while True:
            try:
                reply = self.agent.run(turn, session=session, command_id=turn)
            except RunAbandonedError:
                return self.write("acknowledged", turn)
            except StorageUnavailableError as error:
                self.write("errors", error)
                time.sleep(0.05)
                continue
            if reply.state == "succeeded":
                return self.write("acknowledged", f"{turn}\n{reply.text}")
            self.settle(session)

    def settle(self, session):
        """Play the host, who looks up what an interrupted call did."""
        for action in self.store.session(session).status().pending:
            happened = action.arguments["turn"] in self.read("effects")
            with contextlib.suppress(LookupError):  # Another host was quicker.
                handle = self.store.runs.get(action.run_id)
                handle.reconcile("looked up", action, is_error=not happened)

    def converse(self, session, stop=lambda: False):
        """Go on from the last acknowledged turn. Every third session only queues, for workers."""
        done = set(self.read("acknowledged"))
        for turn in (f"{session}:{number}" for number in itertools.count()):
            if stop():
                return
            if turn in done:
                continue
            if int(session) % 3:
                self.send(session, turn)
            else:
                self.settle(session)
                self.agent.submit(turn, session=session, command_id=turn, start=False)
                self.write("acknowledged", turn)
                time.sleep(0.25)

    def faults(self):
        """Let workers finish, then count what is lost, doubled, repeated and stuck."""
        names = [info.id for info in self.store.sessions()]
        deadline = time.monotonic() + 60
        while self.store.runs.list(unfinished=True) and time.monotonic() < deadline:
            self.agent.work(until_idle=True)
            for name in names:
                self.settle(name)
        stuck = {run.session_id for run in self.store.runs.list(unfinished=True)}
        said, tangled = Counter(), 0
        for name in names:
            session = self.store.session(name)
            entries = [entry for entry in session.entries() if entry.run is not None]
            runs = [run for run, _ in itertools.groupby(entry.run for entry in entries)]
            tangled += runs != sorted(set(runs)) or not session.verify_audit().ok
            said.update(
                e.message.text for e in entries if e.message.role != "tool" and e.message.text
            )
            if (
                name not in stuck
                and self.agent.run(f"{name}:last", session=name).state != "succeeded"
            ):
                stuck.add(name)
        return [
            sum(line not in said for line in self.read("acknowledged")),
            sum(count > 1 for count in said.values()),
            sum(count > 1 for count in Counter(self.read("effects")).values()),
            tangled,
            len(stuck),
        ]

    def count(self, kind):
        sessions = (self.store.session(info.id) for info in self.store.sessions())
        return sum(event.kind == kind for session in sessions for event in session.events())


def start(work, *args):
    process = FORK.Process(target=work, args=args, daemon=True)
    process.start()
    return process


def in_threads(work, items):
    threads = [threading.Thread(target=work, args=item, daemon=True) for item in items]
    for thread in threads:
        thread.start()
    return threads


def kills(trial, count):
    def client(first):
        random.seed()
        for thread in in_threads(trial.converse, [(str(n),) for n in range(first, first + 12)]):
            thread.join()

    jobs = [(trial.agent.work,)] * 4 + [(client, 0), (client, 12), (client, 24)]
    processes, chance = [start(*job) for job in jobs], random.Random(1)
    for _ in range(count):
        time.sleep(chance.random() * 0.12)
        victim = chance.randrange(len(jobs))
        processes[victim].kill()
        processes[victim].join()
        assert processes[victim].exitcode == -signal.SIGKILL
        processes[victim] = start(*jobs[victim])
    for process in processes:
        process.kill()
        process.join()
    faults = trial.faults()
    resumed, inside = trial.count("run_resumed"), trial.count("tool_interrupted")
    detail = f"{trial.count('run_started'):,} turns, {resumed:,} resumptions, {inside:,} in a tool"
    return f"{count:,} `kill -9`s among 4 workers and 3 clients", detail, faults


def one_session(trial, turns):
    def client(number):
        for turn in range(turns):
            reply = trial.agent.run(f"{number}:{turn}", session="shared")
            trial.write("acknowledged", f"{number}:{turn}\n{reply.text}")

    processes = [start(client, number) for number in range(8)]
    for process in processes:
        process.join()
        assert process.exitcode == 0
    messages = trial.store.session("shared").messages()
    assert [m.role for m in messages] == ["user", "assistant", "tool", "assistant"] * 8 * turns
    asked = [m.text for m in messages[::4]]
    assert [m.text for m in messages[3::4]] == [f"re {turn}" for turn in asked]
    for number in range(8):
        own = [turn for turn in asked if turn.startswith(f"{number}:")]
        assert own == [f"{number}:{turn}" for turn in range(turns)]
    detail = f"{len(asked)} whole turns, no errors"
    return f"8 processes, {turns} turns each, one session", detail, trial.faults()


def frozen_owner(trial):
    def owner():
        trial.after_effect = lambda: os.kill(os.getpid(), signal.SIGSTOP)
        try:
            trial.agent.run("1:0", session="1", command_id="1:0")
        except LeaseLostError:
            sys.exit(3)

    process = start(owner)
    wait_until(lambda: "1:0" in trial.read("effects"))
    trial.send("1", "1:0")
    before = trial.store.session("1").events()
    os.kill(process.pid, signal.SIGCONT)
    process.join()
    assert (process.exitcode, trial.store.session("1").events()) == (3, before)
    return (
        "An owner frozen past its lease",
        "it got `LeaseLostError`, and wrote nothing",
        trial.faults(),
    )


def copies(trial, count):
    """Kill a client inside a tool, copy its session in every way, and ask each copy again."""

    def client(name):
        trial.after_effect = lambda: os.kill(os.getpid(), signal.SIGKILL)
        trial.agent.run(f"{name}:0", session=user.session(name))

    store, user, refused = trial.store, trial.store.user("ada"), 0
    file, export = trial.path("session.json"), trial.path("user.zip")
    for name in map(str, range(count)):
        start(client, name).join()
        source = user.session(name)
        if int(name) % 2:  # Half are copied after their run was closed, and half before.
            store.runs.get(source.status().run_id).cancel()
        source.save(file)
        user.export(export)
        store.user("copy").import_file(export)
        appended = user.session(f"{name}-appended")
        appended.append(*source.messages())
        for copy in (
            source.fork(),
            source.fork(at=0),
            source.fork().fork(),
            user.load_session(file, f"{name}-loaded"),
            store.user("copy").session(name),
            appended,
        ):
            reply = trial.agent.run(f"{name}:0", session=copy)
            refused += reply.tool_results[0].is_error
        user.erase()
        store.user("copy").erase()
    detail = f"{refused} of {6 * count} copies refused to repeat the call"
    return f"{count} kills in a tool, then forks, saves, exports", detail, trial.faults()


def outage(trial, name, fail, mend):
    """Break the database under eight busy clients, and mend it once they have all seen errors."""
    stop = threading.Event()
    threads = in_threads(trial.converse, [(str(n), stop.is_set) for n in range(1, 13) if n % 3])
    time.sleep(1)
    fail()
    wait_until(lambda: len(trial.read("errors")) >= 80, 120)
    mend()
    acknowledged = len(trial.read("acknowledged"))
    wait_until(lambda: len(trial.read("acknowledged")) > acknowledged + 200, 120)
    assert all(thread.is_alive() for thread in threads), "a client met another kind of error"
    stop.set()
    for thread in threads:
        thread.join()
    print(f"{name}:", *Counter(trial.read("errors")).most_common(2), sep="\n  ")
    return name, "every error was `StorageUnavailableError`", trial.faults()


@contextlib.contextmanager
def small_disk(folder):
    """A file system of 150 MB, with functions that fill it and free it."""
    disk = Path(tempfile.mkdtemp(dir=folder))
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=150m", "tmpfs", disk], check=True)

    def fill():
        with contextlib.suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(65536))

    try:
        yield disk, fill, (disk / "ballast").unlink
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@contextlib.contextmanager
def own_server(parent=None):
    server = postgres.Server(postgres.find_binaries(), durable=True, parent=parent)
    try:
        yield server
    finally:
        server.remove()


def cases(folder, quick):
    with own_server() as server:
        for case, sizes in (
            (kills, [50 if quick else 1000]),
            (one_session, [10 if quick else 100]),
            (frozen_owner, []),
            (copies, [4 if quick else 20]),
        ):
            yield "SQLite", case(Trial(folder / f"{case.__name__}.db", folder), *sizes)
            with postgres.empty_schema(server.url) as url:
                yield "PostgreSQL", case(Trial(url, folder), *sizes)
        trial = Trial(server.url, folder)
        yield "PostgreSQL", outage(trial, "A server crash and restart", server.stop, server.start)
    if os.geteuid() != 0:
        print("Skipped the full disks: mounting one needs root.")
        return
    with small_disk(folder) as (disk, fill, free):
        yield "SQLite", outage(Trial(disk / "full.db", folder), "A full disk", fill, free)
    with small_disk(folder) as (disk, fill, free), own_server(disk) as server:

        def mend():
            free()
            if not (server.folder / "data" / "postmaster.pid").exists():
                server.start()

        yield "PostgreSQL", outage(Trial(server.url, folder), "A full disk", fill, mend)


def main():
    options = arguments(__doc__).parse_args()
    logging.getLogger("threadkeep").setLevel(logging.ERROR)
    rows = []
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        for database, (fault, detail, counts) in cases(Path(name), options.quick):
            rows.append([fault, database, detail, *counts])
            print(*rows[-1], flush=True)
    header = ["Lost", "Doubled", "Effects repeated", "Out of order", "Stuck"]
    publish("faults", ["Fault", "Database", "What happened", *header], rows)
    sys.exit(any(any(row[3:]) for row in rows))


if __name__ == "__main__":
    main()
