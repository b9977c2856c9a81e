"""One client loads `threadkeep serve`, while another user takes turns.

Each load gets a new server on loopback, with SQLite, a model that answers at once, and caps of 3 GB
of data and 1,024 open files. The load comes from a process of its own, for a few seconds, and is
repeated as fast as it is answered. "Answers" are the statuses that it got, where 0 is a closed
connection and "open" one that was still waiting or streaming at the end. The other user's median
turn is measured before and during the load, and must stay within 5 times its idle time.
"""

import asyncio
import json
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from benchmarks import harness
from tests.support.serving import client, ok, serve_command
from threadkeep import Store

MODEL = """
import time
from threadkeep import Delta, Message, ModelResponse

class Model:
    name = "scripted"

    def respond(self, request, on_delta=None):
        for _ in range(3000 if request.question == "Go on." else 0):
            on_delta(Delta("text", "word "))
            time.sleep(0.02)
        return ModelResponse(Message("assistant", "Noted."))

model = Model()
"""
AGENT = 'embedder = "none"\n[agents.a]\nmodel = "import:model:model"\n'
MB = 2**20


def request(line, token=None, body=b"", length=None):
    head = [f"{line} HTTP/1.1", "Host: localhost", f"Content-Length: {length or len(body)}"]
    head += ["Content-Type: application/json", f"Authorization: Bearer {token}"] * bool(token)
    return "\r\n".join([*head, "", ""]).encode() + body


def post(path, token, **fields):
    return request(f"POST {path}", token, json.dumps(fields, separators=(",", ":")).encode())


def chat(token, **fields):
    return post("/api/chat", token, message="Hello.", **fields)


# Each gives the number of connections, and what each of them sends.
LOADS = {
    "1 MB of empty files": lambda t, run: (4, chat(t, files=[{}] * 330_000)),
    "4 MB of empty files": lambda t, run: (4, chat(t, files=[{}] * 1_330_000)),
    "31 MB of [] in metadata": lambda t, run: (2, chat(t, metadata={"a": [[]] * 10_800_000})),
    "300 KB of [] in metadata": lambda t, run: (8, chat(t, metadata={"a": [[]] * 99_000})),
    "Metadata just within the limit": lambda t, run: (8, chat(t, metadata={"a": [[]] * 2_490})),
    "1,000 half-sent requests": lambda t, run: (1000, b"GET /api/health HTTP/1.1\r\nHo"),
    "50 stalled uploads": lambda t, run: (
        50,
        request("POST /api/artifacts?name=a", t, bytes(31 * MB), 32 * MB),
    ),
    "Facts with 20,000 entities": lambda t, run: (
        1,
        post("/api/memory/facts", t, text="Many.", entities=[f"e{n}" for n in range(20_000)]),
    ),
    "50 deleting a missing session": lambda t, run: (
        50,
        request("DELETE /api/session?session_id=none", t),
    ),
    "1,500 streams of one run": lambda t, run: (1500, request(f"GET /api/runs/{run}/stream", t)),
    "50 taking turns": lambda t, run: (50, chat(t)),
    "50 with no token": lambda t, run: (50, request("GET /api/me")),
}
SENT_ONCE = ("1,000 half-sent requests", "50 stalled uploads", "1,500 streams of one run")


async def send(port, data, again, answers):
    """Send the request, and record each answer's status and how long it took."""
    while True:
        began, status, writer = time.monotonic(), "open", None
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            for at in range(0, len(data), MB):
                writer.write(data[at : at + MB])
                await writer.drain()
            head = await reader.readuntil(b"\r\n\r\n")
            while b"text/event-stream" in head and await reader.read(MB):
                pass
            status = int(head[9:12])
        except (OSError, EOFError):
            status = 0
        finally:
            answers.append((status, time.monotonic() - began))
            if writer is not None:
                writer.transport.abort()
        if not again:
            return


def crowd(name, port, token, run, seconds, pipe):
    """The process that makes the load."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, most))
    (count, data), answers = LOADS[name](token, run), []

    async def main():
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), asyncio.TaskGroup() as group:
                for _ in range(count):
                    group.create_task(send(port, data, name not in SENT_ONCE, answers))

    pipe.send("began")
    asyncio.run(main())
    pipe.send(answers)


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


def turns(http, seconds):
    """The milliseconds of each turn of a user who sends ten a second."""
    times, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        body = {"message": f"What about order {len(times)}?", "session_id": "s"}
        times.append(1000 * harness.seconds(lambda b=body: ok(http.post("/api/chat", json=b))))
        time.sleep(0.1)
    return times


def measure(name, folder, seconds):
    (folder / "model.py").write_text(MODEL)
    (folder / "agent.toml").write_text(AGENT)
    with Store(folder / "a.db", embedder=None) as store:
        loud, quiet = (store.tokens.create(user).secret for user in ("loud", "quiet"))
    with serve_command("--db", "a.db", cwd=folder, preexec_fn=cap) as (server, printed):
        url = printed["url"]
        with client(url, quiet) as http, client(url, loud) as other:
            turns(http, 0.5)
            idle, run = statistics.median(turns(http, seconds / 3)), None
            if "streams" in name:
                run = other.post("/api/chat?wait=0", json={"message": "Go on."}).json()["run_id"]
            ours, theirs = multiprocessing.Pipe()
            arguments = (name, int(url.rpartition(":")[2]), loud, run, seconds, theirs)
            load = multiprocessing.Process(target=crowd, args=arguments, daemon=True)
            load.start()
            ours.recv()
            busy = turns(http, seconds / 2)
            with client(url) as newcomer:
                health = 1000 * harness.seconds(lambda: ok(newcomer.get("/api/health")))
            busy = statistics.median(busy + turns(http, seconds / 2))
            answers = ours.recv()
            load.join()
        peak = Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0]
    counts = Counter(status for status, _ in answers).most_common()
    waits = [1000 * took for status, took in answers if status != "open"]
    said = ", ".join(f"{status} × {count:,}" for status, count in counts)
    wait = statistics.median(waits) if waits else None
    return [name, said, wait, int(peak) // 1024, health, idle, busy, busy / idle]


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--only", default="", help="the loads whose name has these words")
    options = parser.parse_args()
    os.environ.setdefault("PYTHONPATH", str(Path(__file__).parents[1] / "src"))
    rows = []
    for name in (name for name in LOADS if options.only in name):
        with tempfile.TemporaryDirectory() as folder:
            # Longer than the 10 s after which a silent client is closed.
            seconds = 3 if options.quick else 12 if name in SENT_ONCE else 6
            rows.append(measure(name, Path(folder), seconds))
    header = ["Load", "Answers", "Median answer ms", "Peak MB", "Health ms"]
    harness.publish("crowding", [*header, "Idle turn ms", "Turn beside it ms", "Ratio"], rows)
    if slow := [row[0] for row in rows if row[-1] > 5]:
        sys.exit(f"Another user's turns took over 5 times as long beside: {', '.join(slow)}.")


if __name__ == "__main__":
    main()
