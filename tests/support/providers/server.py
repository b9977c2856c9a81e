"""What the loopback servers share: HTTP, the script of answers, and the record of requests."""

import hashlib
import itertools
import json
import re
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

KEY = "loopback-key-0123456789"


@dataclass
class Say:
    """An answer. `thinking` is a string or a list of them, in which bytes are a redacted block.

    `calls` holds (name, arguments) pairs. A stream stops for good after `cut_after` events, or
    waits there until the event `hold` is set.
    """

    text: str = ""
    thinking: object = ()
    calls: object = ()
    truncated: bool = False
    refused: bool = False
    usage: bool = True
    cut_after: int | None = None
    hold: threading.Event | None = None

    @property
    def thoughts(self):
        return [self.thinking] if isinstance(self.thinking, str) else list(self.thinking)

    @property
    def tokens(self):
        return count_tokens([self.text, self.calls])


@dataclass
class Fail(Exception):
    """An error response in the provider's format. Status 0 drops the connection instead."""

    status: int = 500
    message: str = "Something went wrong."
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})
    code: str | None = None


@dataclass
class Seen:
    """A request as it arrived. The token counts are the ones that the server reported."""

    path: str
    headers: dict
    body: dict
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)


def require(condition, message, status=400, code=None):
    if not condition:
        raise Fail(status, message, {}, code)


def count_tokens(value):
    """A stand-in for a tokenizer: a token for every four bytes of the strings in `value`."""
    if isinstance(value, dict):
        return count_tokens([v for k, v in value.items() if k not in _FREE_FIELDS])
    if isinstance(value, list | tuple):
        return sum(map(count_tokens, value))
    return -(-len(str(value).encode()) // 4)


_FREE_FIELDS = {"type", "role", "cache_control", "cachePoint", "data", "bytes", "signature"}


def digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def pieces(text):
    return re.findall(r"\S+\s*|\s+", text)


def as_json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def sse(data, named=True):
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


class Server:
    """Answers with the script, then with `default`. Each is a string, a `Say`, a `Fail`, or a
    function from a `Seen` to one of these.

    `requests` holds every request, and `rejections` the message for each one that broke a rule.
    A request of more than `context_limit` tokens is refused as the provider would.
    """

    model_name = url_variable = key_variable = overflow = None
    url_path = ""
    stream_type = "text/event-stream"

    def __init__(self, default="OK.", context_limit=10**9, model_name=None):
        self.default, self.context_limit = default, context_limit
        self.model_name = model_name or self.model_name
        self.requests, self.rejections = [], []
        self._script, self._prefixes = deque(), set()
        self._serial = itertools.count(1)

    def __enter__(self):
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}{self.url_path}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def reset(self):
        """Forget the script, the requests and the cache, so that tests can share a server."""
        self.default, self.context_limit = "OK.", 10**9
        vars(self).pop("sees", None)
        for record in (self.requests, self.rejections, self._script, self._prefixes):
            record.clear()

    def script(self, *answers):
        self._script.extend(answers)
        return self

    def model(self, **options):
        from threadkeep.models.provider import ProviderModel

        options = {"base_url": self.url, "api_key": KEY, "region": "us-east-1", **options}
        return ProviderModel(self.model_name, **options)

    @property
    def env(self):
        """The variables under which `Agent()` and the CLI talk to this server."""
        return {
            "THREADKEEP_MODEL": self.model_name,
            self.url_variable: self.url,
            self.key_variable: KEY,
            "AWS_REGION": "us-east-1",
        }

    @property
    def last(self):
        return self.requests[-1]

    def new_id(self, prefix):
        return f"{prefix}_{digest(self.url, next(self._serial))[:16]}"

    def next_answer(self, seen):
        answer = self._script.popleft() if self._script else self.default
        answer = answer(seen) if callable(answer) else answer
        if isinstance(answer, Fail):
            raise answer
        return Say(answer) if isinstance(answer, str) else answer

    def handle(self, seen):
        """Returns the `Say`, and a JSON body or a list of stream events."""
        self.requests.append(seen)
        given = "".join(seen.headers.get(name, "") for name in _KEY_HEADERS)
        require(self.accepts_key(given), f"Incorrect API key provided: {given}", 401)
        embed = self.embedding_route(seen)
        try:
            reply = embed(seen) if embed else self.check(seen)
        except Fail as broken:
            self.rejections.append(broken.message)
            raise
        if embed:
            return self.next_answer(seen), reply
        seen.input_tokens = count_tokens(self.blocks(seen.body))
        if seen.input_tokens > self.context_limit:
            raise self.overflow
        say = self.next_answer(seen)
        self.use_cache(seen)
        streaming = seen.body.get("stream") or "stream" in seen.path
        return say, (list(self.events(seen, say)) if streaming else self.reply(seen, say))

    def accepts_key(self, given):
        return given.removeprefix("Bearer ") == KEY

    def page(self, path):
        return None

    def embedding_route(self, seen):
        return None

    def prefixes(self, body):
        """The digest and the size of each prefix of the request's blocks."""
        running, tokens = "", 0
        for block in self.blocks(body):
            running, tokens = digest(running, block), tokens + count_tokens(block)
            yield running, tokens

    def use_cache(self, seen):
        """Implicit caching: the longest prefix seen before, from 1,024 tokens on."""
        for prefix, tokens in self.prefixes(seen.body):
            if prefix in self._prefixes and tokens >= 1024:
                seen.cached_tokens = tokens // 128 * 128
            self._prefixes.add(prefix)

    def error_headers(self, fail):
        return fail.headers


_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key")


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        page = self.server.owner.page(self.path)
        if not self.path.startswith("/api/"):  # Local servers are asked there for their size.
            self.server.owner.rejections.append(f"GET {self.path}")
        self._send(404 if page is None else 200, page or {})

    def do_POST(self):
        server = self.server.owner
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        seen = Seen(unquote(self.path), {k.lower(): v for k, v in self.headers.items()}, body)
        try:
            say, reply = server.handle(seen)
        except Fail as fail:
            self.close_connection = not fail.status
            if fail.status:
                self._send(fail.status, server.error(fail), server.error_headers(fail))
            return
        if isinstance(reply, dict):
            if say.hold:
                say.hold.wait(30)
            self._send(200, reply)
            return
        self.send_response(200)
        self.send_header("content-type", server.stream_type)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for index, event in enumerate(reply):
            if index == say.cut_after and not (say.hold and say.hold.wait(30)):
                break
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")

    def _send(self, status, body, headers=()):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", **dict(headers)}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


def fake_vector(text, dimensions):
    """The same numbers for the same text, and unrelated ones for another."""
    return [byte / 128 - 1 for byte in hashlib.shake_128(text.encode()).digest(dimensions)]
