"""Describes the machine and the software on which the timings are taken."""

import os
import platform
import re
import sqlite3
from importlib.metadata import version
from pathlib import Path

import psycopg

from benchmarks.harness import publish
from tests.support import postgres

PEERS = ("openai-agents", "langgraph", "google-adk", "pydantic-ai-slim", "cendor-sdk", "mem0ai")


def processor():
    listed = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listed.read_text() if listed.exists() else "")
    return named[1] if named else platform.machine()


def databases():
    yield f"SQLite {sqlite3.sqlite_version}"
    with postgres.server_url() as url:
        if url is not None:
            with psycopg.connect(url) as connection:
                yield f"PostgreSQL {connection.info.server_version // 10_000}"


def describe():
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    software = [platform.system(), f"Python {platform.python_version()}", *databases()]
    rows = [
        ["Machine", f"{os.cpu_count()} cores ({processor()}), {memory:.0f} GB"],
        ["Software", ", ".join(software)],
        ["Peers", ", ".join(f"{name} {version(name)}" for name in (*PEERS, "lancedb"))],
    ]
    publish("machine", ["Measured", "With"], rows)
