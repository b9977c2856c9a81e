"""Large cached collections, with blocks of 128 rows so that small ones have sketches."""

import numpy as np
import pytest
from msgspec.structs import replace

from tests.search.making import ADA, corpus, find, put, write
from threadkeep.search import Filter, Item, first_pass, items, scan, sketches

ITEMS = corpus(1500, "turn")
QUERIES = [" ".join(item.text.split()[:4]) for item in ITEMS[::50]]


@pytest.fixture
def sketched(index, monkeypatch):
    monkeypatch.setattr(first_pass, "SKETCHED_ROWS", 256)
    monkeypatch.setattr(first_pass, "_BLOCK_ROWS", 128)
    monkeypatch.setattr(first_pass, "_STEP_ROWS", 32)
    monkeypatch.setattr(first_pass, "_PICKED_A_HIT", 40)
    put(index, *ITEMS)
    return index


def warm(index, **options):
    for query in QUERIES[:13]:
        find(index, query, **options)


@pytest.mark.parametrize("mode", ["hybrid", "vector"])
def test_the_top_ten_are_those_of_an_exact_scan(sketched, monkeypatch, mode):
    find(sketched, QUERIES[0])
    before = sketched.cache.nbytes
    warm(sketched)
    assert sketched.cache.nbytes - before == (11 * 128 + 2 * 32) * (512 // 8 + 4)
    given = [find(sketched, query, mode=mode) for query in QUERIES]
    monkeypatch.setattr(first_pass, "SKETCHED_ROWS", 10**9)
    exact = [find(sketched, query, mode=mode) for query in QUERIES]
    shared = sum(len({*a} & {*b}) for a, b in zip(given, exact, strict=True))
    assert shared >= 0.99 * 10 * len(QUERIES)


@pytest.mark.parametrize("dimensions", [3, 32, 384, 1536])
def test_sketches_tell_the_angle_between_two_vectors(dimensions):
    values, scales = scan.quantise(np.random.default_rng(0).standard_normal((50, dimensions)))
    made = sketches.Sketcher(np.zeros(dimensions, "f4"), 1024).sketch(values, scales)
    agreements = sketches.agreements_of([sketches.Sketches(made)], made[:1])
    cosines = values.astype(float) @ values[0] * scales * scales[0]
    assert -np.cos(agreements * np.pi / 1024) == pytest.approx(cosines, abs=0.15)


def test_items_with_no_vector_do_not_crowd_out_the_nearest(index, sketched, monkeypatch):
    monkeypatch.setattr(first_pass, "_PICKED_A_HIT", 10)
    put(index, *(Item(f"long{n}", "turn", "a reply", embed=False) for n in range(500)))
    warm(index), warm(index)
    # Away from what all the items share, as their missing vectors are.
    vector = -index.embedder.embed([item.text for item in ITEMS]).mean(axis=0)
    vector += index.embedder.embed([ITEMS[7].text])[0] * 0.2
    given = index.search([ADA], "zebra", vector=vector, mode="vector", k=3)
    monkeypatch.setattr(first_pass, "SKETCHED_ROWS", 10**9)
    assert given[0] == index.search([ADA], "zebra", vector=vector, mode="vector", k=3)[0]


def test_a_narrow_filter_and_new_writes_are_heeded(sketched):
    warm(sketched)
    found = find(sketched, QUERIES[0], filter=Filter(tags={"shelf": 7}), vector=[*range(1, 257)])
    assert len(found) == 10 and all(int(key) % 40 == 7 for key in found)
    put(sketched, replace(ITEMS[4], text="a heron"))
    write(sketched, items.change, keys=["5"], hidden=True)
    assert find(sketched, "a heron", mode="vector")[0] == "4"
    assert "5" not in find(sketched, ITEMS[5].text, mode="vector")


def test_a_vector_that_comes_after_its_block_was_sketched_is_found(sketched, monkeypatch):
    sketched.fill(ADA)
    late = corpus(700, "turn", seed=1)
    put(sketched, *(replace(item, key=f"late{item.key}") for item in late))
    with monkeypatch.context() as patch:
        patch.setattr(sketched._embedding, "fill", lambda collection: None)
        warm(sketched)
    monkeypatch.setattr(first_pass, "_PICKED_A_HIT", 4)
    for item in late[:30:3]:
        assert find(sketched, item.text, mode="vector")[0] == f"late{item.key}"
