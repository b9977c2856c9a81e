"""Metrics for Prometheus. They hold counts, times and models' names, and nothing of any user."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime
from typing import get_args

from threadkeep.arguments import checked
from threadkeep.extras import needs_extra
from threadkeep.runs.audit import Event
from threadkeep.runs.records import OPEN_STATES, FinalState
from threadkeep.store.app import Store
from threadkeep.store.backlog import read_backlog
from threadkeep.usage import Usage

with needs_extra("metrics", "Metrics"):
    from prometheus_client import (
        CollectorRegistry,
        Counter,
        Histogram,
        generate_latest,
        start_http_server,
    )
    from prometheus_client.core import GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector

__all__ = ["Metrics"]

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)
# What another process ends is never heard of here, so the oldest starts are let go.
_MOST_STARTS = 50_000
_TOKENS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cached": "cached_tokens",
    "cache_write": "cache_write_tokens",
}


@checked
class Metrics(Collector):
    """Counts a store's turns in this process from now on, and reads what waits in its database.

    Serve its `text()`, or register it with a `prometheus_client` registry.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._starts: OrderedDict[tuple[str, str], datetime] = OrderedDict()
        self._input_tokens = self._cached_tokens = 0
        self._registry = CollectorRegistry()
        self._turns = self._counter("turns", "Turns that ended.", "outcome")
        self._pauses = self._counter("turn_pauses", "Times that a turn paused.", "reason")
        self._calls = self._counter("model_calls", "Calls to models.", "model", "outcome")
        self._tokens = self._counter("tokens", "Input includes the cache's.", "model", "kind")
        self._tools = self._counter("tool_calls", "Tool calls that ended.", "outcome")
        self._turn_seconds = self._histogram("turn", "From a turn's start to its end or pause.")
        self._queue_seconds = self._histogram("queue", "How long queued turns waited to start.")
        self._model_seconds = self._histogram("model", "How long a model took.", "model")
        self._tool_seconds = self._histogram("tool", "How long a tool took.")
        for outcome in get_args(FinalState):
            self._turns.labels(outcome)
        self._closing = ExitStack()
        self._closing.callback(store.subscribe(self._count))
        listeners = store._resources.db.usage_listeners
        listeners.append(self._count_tokens)
        self._closing.callback(listeners.remove, self._count_tokens)

    def text(self) -> str:
        """All the metrics, in Prometheus's text format."""
        return generate_latest(self).decode()

    def serve(self, port: int, host: str = "127.0.0.1") -> int:
        """Serve them over HTTP on a thread, with no token, until `close`. Returns the port."""
        server, _ = start_http_server(port, host, registry=self)
        self._closing.callback(server.server_close)
        self._closing.callback(server.shutdown)
        return server.server_port

    def collect(self) -> Iterator[Metric]:
        """All the metrics, as `prometheus_client` asks for them."""
        yield from self._registry.collect()
        share = self._cached_tokens / max(self._input_tokens, 1)
        yield _gauge("cache_share", "Of the input tokens so far, those read from a cache.", share)
        backlog = read_backlog(self._store._resources.db, self._store.app)
        runs = GaugeMetricFamily("threadkeep_open_runs", "Unfinished turns.", labels=["state"])
        for state in OPEN_STATES:
            runs.add_metric([state], backlog.runs.get(state, 0))
        yield runs
        yield _gauge("queue_depth", "Turns that wait to start.", backlog.runs.get("queued", 0))
        yield _gauge("pending_approvals", "Calls that wait for approval.", backlog.approvals)
        yield _gauge("pending_extractions", "Turns to extract facts from.", backlog.extractions)
        yield _gauge("unindexed_sessions", "Sessions with messages to index.", backlog.sessions)
        yield _gauge("unembedded_items", "Indexed items with no vector yet.", backlog.vectors)

    def close(self) -> None:
        """Stop counting and serving."""
        self._closing.close()

    def _counter(self, name: str, help: str, *labels: str) -> Counter:
        return Counter(f"threadkeep_{name}", help, labels, registry=self._registry)

    def _histogram(self, name: str, help: str, *labels: str) -> Histogram:
        name = f"threadkeep_{name}_seconds"
        return Histogram(name, help, labels, registry=self._registry, buckets=_SECONDS)

    def _count(self, event: Event) -> None:
        data = event.data
        with self._lock:
            match event.kind:
                case "run_queued":
                    self._begin(event, "queue")
                case "run_started" | "run_resumed":
                    self._end(event, "queue", self._queue_seconds)
                    self._begin(event, "turn")
                case "run_paused":
                    self._pauses.labels(data["state"]).inc()
                    self._end(event, "turn", self._turn_seconds)
                case "run_finished":
                    self._turns.labels(data["state"]).inc()
                    self._end(event, "turn", self._turn_seconds)
                case "tool_started":
                    self._begin(event, data["action"])
                case "tool_finished":
                    self._tools.labels("failed" if data["is_error"] else "succeeded").inc()
                    self._end(event, data["action"], self._tool_seconds)
                case "model_failed":
                    self._calls.labels(data["model"], "failed").inc()
                case "model_called":
                    self._calls.labels(data["model"], "succeeded").inc()
                    self._model_seconds.labels(data["model"]).observe(data["seconds"])

    def _count_tokens(self, model: str, usage: Usage) -> None:
        with self._lock:
            for kind, field in _TOKENS.items():
                self._tokens.labels(model, kind).inc(getattr(usage, field))
            self._input_tokens += usage.input_tokens
            self._cached_tokens += usage.cached_tokens

    def _begin(self, event: Event, what: str) -> None:
        self._starts[event.run_id, what] = event.at
        if len(self._starts) > _MOST_STARTS:
            self._starts.popitem(last=False)

    def _end(self, event: Event, what: str, histogram: Histogram) -> None:
        if began := self._starts.pop((event.run_id, what), None):
            histogram.observe(max((event.at - began).total_seconds(), 0))


def _gauge(name: str, help: str, value: float) -> Metric:
    return GaugeMetricFamily(f"threadkeep_{name}", help, value)
