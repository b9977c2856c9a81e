"""Collections beyond the cache, with blocks of 64 revisions so that small ones have mirrors."""

import time

import pytest
from msgspec.structs import replace

from tests.search.making import ADA, corpus, find, keys, put, write
from threadkeep.models.embedders.hashing import HashingEmbedder
from threadkeep.search import Filter, Item, heads, items
from threadkeep.search.large import blocks, catalogue, shortlist

ITEMS = corpus(700)
QUERIES = [" ".join(item.text.split()[:4]) for item in ITEMS[::35]]
SOME = 140_000
"""A cache with room for the sketches and the newest items, but not for the whole."""


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(catalogue, "BLOCK_REVISIONS", 64)
    monkeypatch.setattr(shortlist, "_NEAREST", 80)
    monkeypatch.setattr(shortlist, "_MATCHING", 80)


@pytest.fixture(params=[0, SOME], ids=["no cache", "some cache"])
def large(open_index, request):
    index = open_index(cache_bytes=request.param)
    put(index, *ITEMS)
    index.fill(ADA)
    return index


def mirror_of(index):
    with index.db.read() as tx:
        head = heads.find(tx, ADA)
        mirror = catalogue.find(tx, head)
        return None if catalogue.lacking(head, catalogue.stored_blocks(tx, mirror)) else mirror


def agreement(large, cached, **options):
    pairs = [(find(large, q, **options), find(cached, q, **options)) for q in QUERIES]
    assert all(len(got) == len(wanted) > 0 for got, wanted in pairs)
    return sum(len({*got} & {*wanted}) for got, wanted in pairs) / sum(len(w) for _, w in pairs)


@pytest.mark.parametrize("mode", ["hybrid", "keyword", "vector"])
def test_a_large_collection_finds_what_a_cached_one_does(large, index, mode):
    assert mirror_of(large)
    assert agreement(large, index, mode=mode) >= 0.99
    assert large.cache.limit / 2 <= large.cache.nbytes <= large.cache.limit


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


def test_a_filter_that_skips_blocks_leaves_the_scores_as_they_are(large, index, monkeypatch):
    monkeypatch.setattr(blocks, "_SAMPLED_BLOCKS", 4)
    options = {"k": 1, "mode": "keyword", "filter": Filter(groups=["group0", "group7"])}
    for query in (QUERIES[0], QUERIES[2], f"{QUERIES[0]} {QUERIES[2]}"):
        got, wanted = (one.search([ADA], query, **options)[0] for one in (large, index))
        assert (got.ref, got.score) == (wanted.ref, pytest.approx(wanted.score, abs=0.02))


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


def test_erasure_reaches_the_mirror_and_what_is_cached_of_it(large):
    assert find(large, ITEMS[5].text)
    write(large, items.erase, keys=[item.key for item in ITEMS])
    assert large.cache.nbytes == 0
    with large.db.read() as tx:
        assert not tx.one("SELECT 1 FROM tk_blocks")
    write(large, items.drop)
    with large.db.read() as tx:
        assert not tx.one("SELECT 1 FROM tk_mirrors")


def test_changes_by_another_process_cannot_crowd_out_what_is_left(large, index):
    everywhere = [1 + n / 7 for n in range(256)]
    assert len(find(large, QUERIES[0], vector=everywhere)) == 10
    left = {str(n) for n in range(0, 700, 70)}
    write(index, items.change, keys=[i.key for i in ITEMS[::2] if i.key not in left], hidden=True)
    write(index, items.change, keys=[item.key for item in ITEMS[1::2]], expires=1)
    for _ in range(2):
        assert {*find(large, QUERIES[0], vector=everywhere)} == left
        large.fill(ADA)


def test_an_item_leaves_the_mirror_when_its_time_is_up(open_index):
    large = open_index(cache_bytes=SOME)
    put(large, *(replace(item, expires=10**9) if item.position else item for item in ITEMS))
    large.fill(ADA)
    now, then = (
        large.search([ADA], QUERIES[0], filter=Filter(as_of=at)) for at in (None, 10**9 - 1)
    )
    assert (now.scanned, then.scanned) == (70, 700)
    assert len(now) == 10 and all(key.endswith("0") for key in keys(now))


def test_an_entity_is_found_by_its_name_in_the_mirror(open_index):
    large = open_index(cache_bytes=0)
    put(large, Item("it", "entity", "the help desk", context="IT"), *corpus(200, "fact"))
    large.fill(ADA)
    assert "named" in large.search([ADA], "Who is in IT?", explain=True)[0].explanation


def test_a_collection_that_ends_with_a_block_is_searched_by_any_words(open_index):
    large = open_index(cache_bytes=SOME)
    put(large, *ITEMS[:640])
    large.fill(ADA)
    assert find(large, ITEMS[639].text)[0] == "639"
    assert find(large, "?!", mode="keyword") == find(large, "zebra", mode="keyword") == []
    put(large, "a zebra")
    assert find(large, "zebra")[0] == "a zebra"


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
