"""The cache is invisible: whatever happened, it answers as a new process would."""

import gc
import os
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.search.making import ADA, BOB, corpus, find, put, write
from threadkeep import Store
from threadkeep.scope import Scope
from threadkeep.search import Collection, Group, Index, cache, items, lookup, scan
from threadkeep.search.shard import Postings

TURNS = corpus(24, "turn")
STEP = st.tuples(
    st.sampled_from(["put", "rewrite", "hide", "show", "end", "move", "erase", "look", "look"]),
    st.lists(st.integers(0, 23), min_size=1, max_size=8),
)


def test_catching_up_equals_loading_afresh(index, monkeypatch):
    monkeypatch.setattr(cache, "forget", lambda collection: None)  # As if others did the writing.

    def ranked_from(index, query):
        """All that the ranker is told about the rows that it may return, by the item's time."""
        told.clear()
        index.search([ADA], query)
        return dict(told)

    def rank(query, table, *_):
        rows = range(len(table.at)) if table.allowed is None else table.allowed.nonzero()[0]
        held = [dict(zip(*table.postings(term), strict=True)) for term in query.terms]
        told["all"] = table.size, table.mean_length, [len(holders) for holders in held]
        for row in rows if table.cosines is not None else ():
            links = table.previous[row], table.following[row]
            told[table.at[row]] = (
                table.cosines[row],
                [holders.get(row) for holders in held],
                [table.at[link] if link >= 0 else None for link in links],
            )
        return []

    told = {}
    monkeypatch.setattr(lookup, "rank", rank)

    @settings(max_examples=25)
    @given(st.lists(STEP, max_size=12))
    def check(steps):
        write(index, items.drop)
        put(index, *TURNS[:12])
        find(index, "warm")
        changes = {
            "hide": {"hidden": True},
            "show": {"hidden": False},
            "end": {"until": 1},
            "move": {"group": Group("moved")},
        }
        for action, numbers in steps:
            chosen = [str(n) for n in numbers]
            if action == "put":
                put(index, *(TURNS[n] for n in numbers))
            elif action == "rewrite":
                put(index, *(replace(TURNS[n], text=TURNS[n - 1].text) for n in numbers))
            elif action == "erase":
                write(index, items.erase, keys=chosen)
            elif action == "look":
                find(index, TURNS[0].text, mode=["keyword", "hybrid"][numbers[0] % 2])
            else:
                write(index, items.change, keys=chosen, **changes[action])
        fresh = Index(index.db, "hashing")
        for query in (TURNS[0].text, TURNS[15].text):
            assert ranked_from(index, query) == ranked_from(fresh, query)
        fresh.close()

    check()


@given(st.lists(st.lists(st.sets(st.integers(0, 9)), min_size=1, max_size=300), max_size=6))
def test_postings_survive_merging(additions):
    postings, held = Postings(), []
    for rows in additions:
        first, pairs = len(held), [(t, row) for row, terms in enumerate(rows) for t in terms]
        held += rows
        terms, owners = np.array(pairs, np.int32).reshape(-1, 2).T
        postings.add(first, len(held), terms, owners.astype(np.uint16), (terms + 1).astype("u1"))
    found = postings.find(range(12))
    for term in range(12):
        rows, counts = found.get(term, ([], []))
        assert list(rows) == [row for row, terms in enumerate(held) if term in terms]
        assert set(counts) <= {term + 1}


def test_a_scan_shared_between_threads_gives_the_same_cosines(monkeypatch):
    vectors = np.random.default_rng(0).standard_normal((5000, 48), np.float32)
    probe, stored = scan.Probe(vectors[0]), scan.quantise(vectors)
    alone = probe.cosines(*stored)
    monkeypatch.setattr(scan, "_IN_PROCESSOR_CACHE", 10_000)
    assert (probe.cosines(*stored) == alone).all()
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    assert np.abs(alone - unit @ unit[0]).max() < 0.01


def test_many_users_stay_within_the_bound():
    with Store(":memory:", embedder="hashing", cache_bytes=400_000) as store:
        index, things = store._resources.index, corpus(20)
        users = [Collection(Scope("app", f"u{n}"), "memory") for n in range(80)]
        for user in users:
            put(index, *things, into=user)
            index.fill(user)
        find(index, things[0].text, users[:1])
        tracemalloc.start()
        assert all(find(index, things[0].text, [user])[0] == "0" for user in users)
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert 200_000 < held < 440_000
        assert users[-1] in index.cache and users[1] not in index.cache


def test_erasure_empties_this_process_at_once(index):
    put(index, "a secret")
    find(index, "secret")
    write(index, items.erase, keys=["a secret"])
    assert index.cache.nbytes == 0


def test_erasure_by_another_process_reaches_searches_and_idle_caches(index, db_url, monkeypatch):
    monkeypatch.setattr(cache, "SWEEP_SECONDS", 0.05)
    for collection in (ADA, BOB):
        put(index, "a secret", "another secret", into=collection)
        assert len(find(index, "secret", [collection])) == 2
    code = (
        "import sys; from tests.search.making import *; from threadkeep import Store\n"
        "index = Store(sys.argv[1])._resources.index\n"
        "write(index, items.erase, keys=['a secret']); write(index, items.drop, BOB)"
    )
    subprocess.run([sys.executable, "-c", code, db_url], check=True)
    assert find(index, "secret") == ["another secret"]
    deadline = time.monotonic() + 30
    while BOB in index.cache:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_each_thread_sees_its_own_writes(index, open_index):
    other = open_index()

    def work(thread):
        one = (index, other)[thread % 2]
        for n in range(8):
            put(one, word := f"word{thread}x{n}")
            assert find(one, word, mode="vector")[0] == word
            if n % 4 == 0:
                write(one, items.erase, keys=[word])
                assert word not in find(one, word)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert index.status("app").items == 24


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_searches_while_its_parent_was_filling(index):
    put(index, *corpus(400))
    index.fill(ADA, wait=0)
    if (child := os.fork()) == 0:
        code = 1
        try:
            put(index, "written by the child")
            code = int(find(index, "child", mode="vector")[0] != "written by the child")
        finally:
            os._exit(code)
    assert os.waitpid(child, 0)[1] == 0
    assert find(index, "child")[0] == "written by the child"


def test_an_empty_store_needs_neither_numpy_nor_the_model():
    code = (
        "import sys; from threadkeep import Store\n"
        "assert Store(':memory:').user('ada').memory.search('anything') == []\n"
        "assert not {'numpy', 'onnxruntime'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_scan_does_not_wait_for_a_helper_that_stalls(monkeypatch):
    vectors = np.random.default_rng(0).standard_normal((5000, 48), np.float32)
    probe, stored = scan.Probe(vectors[0]), scan.quantise(vectors)
    alone, real, caller = probe.cosines(*stored), probe._from_memory, threading.get_ident()
    stalled, released = threading.Event(), threading.Event()

    def stalling(values):
        if threading.get_ident() != caller:
            stalled.set()
            assert released.wait(30)
        return real(values)

    monkeypatch.setattr(scan, "_IN_PROCESSOR_CACHE", 10_000)
    monkeypatch.setattr(scan, "_CORES", 2)
    monkeypatch.setattr(probe, "_from_memory", stalling)
    finish = probe.begin(*stored)
    assert stalled.wait(30)
    assert (finish() == alone).all()
    released.set()


@pytest.mark.parametrize("mode", ["hybrid", "vector", "keyword"])
def test_matching_before_the_cosines_are_known_changes_nothing(index, monkeypatch, mode):
    """Maya speaks too rarely to be in the sample of speakers, so only the vectors reveal her."""
    turns = [replace(turn, speaker="Omar") for turn in corpus(1100, "turn")]
    turns[1] = replace(turns[1], speaker="Maya", text="Maya did adopt a puppy")
    turns[500] = replace(turns[500], text="Maya, Maya, I adopted a parrot")
    put(index, *turns)
    queries = ["What did Maya adopt?", "What did Omar adopt?"]
    early = [index.search([ADA], query, mode=mode, explain=True) for query in queries]
    monkeypatch.setattr(lookup, "match", lambda *_: None)
    assert early == [index.search([ADA], query, mode=mode, explain=True) for query in queries]
