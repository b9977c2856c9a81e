"""Collections beyond the cache, with blocks of 64 revisions so that small ones have mirrors."""

import time

import pytest
from msgspec.structs import replace

from tests.search.making import ADA, corpus, find, keys, put, write
from threadkeep import Store
from threadkeep.db import vectors
from threadkeep.models.embedders.hashing import HashingEmbedder
from threadkeep.search import Filter, heads, items
from threadkeep.search.large import catalogue, shortlist
from threadkeep.threads import Task

ITEMS = corpus(700)
QUERIES = [" ".join(item.text.split()[:4]) for item in ITEMS[::70]]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(catalogue, "BLOCK_REVISIONS", 64)
    monkeypatch.setattr(shortlist, "_SHORTLIST", 40)
    monkeypatch.setattr(vectors, "EXACT_ROWS", 30)


@pytest.fixture
def large(open_index):
    index = open_index(cache_bytes=0)
    put(index, *ITEMS)
    index.fill(ADA)
    return index


def mirror_of(index):
    with index.db.read() as tx:
        head = heads.find(tx, ADA)
        mirror = catalogue.find(tx, head)
        return None if catalogue.is_behind(tx, head, mirror) else mirror


def agreement(large, cached, **options):
    pairs = [(find(large, q, **options), find(cached, q, **options)) for q in QUERIES]
    assert all(len(got) == len(wanted) > 0 for got, wanted in pairs)
    return sum(len({*got} & {*wanted}) for got, wanted in pairs) / sum(len(w) for _, w in pairs)


@pytest.mark.parametrize("mode", ["hybrid", "keyword", "vector"])
def test_a_large_collection_finds_what_a_cached_one_does(large, index, mode):
    assert mirror_of(large).pgvector == (large.db.dialect == "postgres")
    assert agreement(large, index, mode=mode) >= 0.95
    assert large.cache.nbytes == 0


def test_postgresql_works_without_the_extension(open_index, index, monkeypatch):
    monkeypatch.setattr(vectors, "available", lambda db: False)
    large = open_index(cache_bytes=0)
    put(large, *ITEMS)
    large.fill(ADA)
    assert not mirror_of(large).pgvector
    assert agreement(large, index) >= 0.95


def test_a_search_scans_at_once_and_has_the_mirror_built_behind_it(open_index, index):
    large = open_index(cache_bytes=0)
    put(large, *ITEMS)
    assert find(large, ITEMS[5].text)[0] == "5"
    deadline = time.monotonic() + 60
    while mirror_of(large) is None:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert find(large, ITEMS[5].text)[0] == "5"


def test_a_narrow_filter_still_returns_k_hits(large):
    wanted = {
        "tag": (Filter(tags={"shelf": 7}), range(7, 700, 40)),
        "tags": (Filter(tags={"shelf": [7, 8, 9]}), [n for n in range(700) if n % 40 in (7, 8, 9)]),
        "time": (Filter(since=100_000_000, until=112_000_000), range(100, 112)),
        "group": (Filter(groups=["group3"]), range(30, 40)),
        "keys": (Filter(keys=[str(n) for n in range(0, 700, 60)]), range(0, 700, 60)),
    }
    # No cosine is exactly 0, which would mean that an item has nothing in common with the query.
    everywhere = [1 + n / 7 for n in range(256)]
    for filter, passing in wanted.values():
        found = find(large, QUERIES[0], filter=filter, vector=everywhere)
        assert len(found) == 10
        assert {*found} <= {*map(str, passing)}


def test_changes_show_at_once_and_after_the_mirror_has_caught_up(large):
    write(large, items.change, keys=["1"], hidden=True)
    write(large, items.change, keys=["2"], expires=1)
    write(large, items.erase, keys=["3"])
    put(large, replace(ITEMS[4], text="a heron"), "a zebra")
    for _ in range(2):
        for n in (1, 2, 3, 4):
            assert str(n) not in find(large, ITEMS[n].text)
        assert find(large, "heron")[0] == "4"
        assert find(large, "zebra")[0] == "a zebra"
        large.fill(ADA)


def test_term_frequencies_stay_exact_through_changes(large, index):
    write(large, items.erase, groups=[f"group{n}" for n in range(0, 60, 2)])
    put(large, *ITEMS[:30])
    for query in QUERIES:
        got, wanted = (one.search([ADA], query, k=1, mode="keyword")[0] for one in (large, index))
        assert got.score == pytest.approx(wanted.score, abs=0.01)


def test_erasure_reaches_the_mirror(large):
    mirror = mirror_of(large)
    tables = [f"tk_mirror_{mirror.id}", f"tk_mirror_{mirror.id}_terms"] if mirror.pgvector else []
    write(large, items.erase, keys=[item.key for item in ITEMS])
    with large.db.read() as tx:
        assert not any(tx.one(f"SELECT 1 FROM {table}") for table in ["tk_blocks", *tables])
    write(large, items.drop)
    with large.db.read() as tx:
        assert not tx.one("SELECT 1 FROM tk_mirrors")
        assert not any(tx.one("{table_exists}", (table,)) for table in tables)


def test_erasure_does_not_wait_for_an_index_build(postgres_url):
    with Store(postgres_url, embedder="hashing", cache_bytes=0) as store:
        index = store._resources.index
        put(index, *ITEMS)
        # A concurrent build cannot finish while an older snapshot is open.
        with index.db.read() as old:
            old.one("SELECT 1 FROM tk_items")
            builder = Task(lambda: index.fill(ADA))
            building = "SELECT 1 FROM pg_stat_progress_create_index WHERE relid = to_regclass(?)"
            while True:
                with index.db.read() as tx:
                    if tx.one(building, ("tk_mirror_1",)):
                        break
                assert not builder.wait(0.02)
            write(index, items.drop)
            builder.result()
        assert find(index, ITEMS[0].text) == []


def test_a_reindex_replaces_the_mirror(large, open_index):
    old, other = mirror_of(large), open_index(HashingEmbedder(96), cache_bytes=0)
    other.reindex("app")
    other.fill(ADA)
    assert mirror_of(other).space != old.space
    assert find(other, ITEMS[9].text, mode="vector")[0] == "9"


def test_keywords_alone_work_at_scale(open_index):
    large = open_index(None, cache_bytes=0)
    put(large, *ITEMS)
    large.fill(ADA)
    assert mirror_of(large).space == 0
    assert agreement(large, open_index(None)) >= 0.95


def test_the_scan_stops_at_max_candidates(large):
    hits = large.search([ADA], ITEMS[0].text, max_candidates=50)
    assert hits.scanned == 50
    assert min(map(int, keys(hits))) >= 650


def test_turns_keep_their_neighbours_beyond_the_cache(open_index, index):
    large = open_index(cache_bytes=0)
    put(large, *corpus(700, "turn"))
    large.fill(ADA)
    assert agreement(large, index) >= 0.9
