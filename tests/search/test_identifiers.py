import shutil
from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadkeep import Agent, Message, Store
from threadkeep.search import identifiers, item_format, upgrade
from threadkeep.testing import FunctionModel


def first(store, query):
    return store.knowledge.search(query)[0].document_id


@pytest.mark.parametrize(
    ("parts", "written", "asked"),
    [
        (("4", "2", "8"), "{}.{}.{}", "{}.{}.{}"),
        (("4", "2", "8"), "v{}.{}.{}", "{}.{}.{}"),
        (("4", "2", "8"), "app-{}.{}.{}.tar.gz", "v{}.{}.{}"),
        (("4", "2", "8"), "版本{}.{}.{}发布", "{}.{}.{}"),
        (("10", "20", "30"), "INV-{}\u2011{}-{}.pdf", "inv-{}-{}-{}"),
        (("10", "1", "7"), "192.{}.{}.{}:80", "192.{}.{}.{}"),
        (("app", "debug", "log"), "{}.{}.{}", "{}.{}.{}"),
        (("eu", "prod", "db"), "{}-{}-{}", "{}_{}_{}"),
    ],
)
def test_an_id_is_told_from_those_with_the_same_parts(store, parts, written, asked):
    orders = list(permutations(parts))
    for number, order in enumerate(orders):
        store.knowledge.add_text(f"About {written.format(*order)} today.", id=str(number))
    found = [first(store, f"What changed in {asked.format(*order)}?") for order in orders]
    assert found == [str(number) for number in range(len(orders))]


@pytest.mark.parametrize("written", ["2.8.4", "v2.8.4"])
def test_a_version_is_as_relevant_with_its_v_as_without(written):
    with Store(":memory:", embedder=None) as store:
        for text in (f"## {written}\n\nExports changed.", "Lunch is at noon."):
            store.knowledge.add_text(text)
        one, other = (store.knowledge.search(f"What changed in {v}2.8.4?")[0] for v in ("", "v"))
    assert one.score == other.score > 0.5


@pytest.mark.parametrize("written", ["maxRetryDelay", "max_retry_delay", "MAX_RETRY_DELAY"])
@pytest.mark.parametrize("asked", ["the max retry delay", "maxRetryDelay", "max_retry_delay"])
def test_a_name_in_code_is_found_in_any_spelling(written, asked):
    with Store(":memory:", embedder=None) as store:
        for text in (f"Set {written} to 500.", "Lunch is at noon.", "The max is ten."):
            store.knowledge.add_text(text)
        best = store.knowledge.search(f"What is {asked}?")[0]
    assert (best.text, best.score >= 0.5) == (f"Set {written} to 500.", True)


def test_the_section_on_a_version_ranks_above_those_that_mention_it(store):
    log = "Version 2.3.0\n-----\n\nChanged version 3.1.2, see 3.1.2.\n\nVersion 3.1.2\n-----\n\n"
    store.knowledge.add_bytes(f"{log}Fixed the debugger on Windows.".encode(), filename="a.rst")
    assert store.knowledge.search("What changed in version 3.1.2?")[0].heading == ("Version 3.1.2",)


def test_a_name_with_a_capital_inside_does_not_ask_for_its_parts(store):
    store.knowledge.add_text("Java runs the billing script.")
    assert store.knowledge.search("JavaScript", mode="keyword") == []


@pytest.mark.parametrize("name", ["harbour-lease.txt", "Q3 Report.TXT", "notes.md", "契約.txt"])
def test_a_file_that_the_question_names_is_sent_first(store, name):
    store.knowledge.add_bytes(b"Rent is 900 a month.", filename=name)
    store.knowledge.add_bytes(b"Summarize the lease report notes.", filename="Q4 Report.TXT")
    reply = Agent(FunctionModel(lambda request: "ok")).run(
        f"Summarize {name}", session=store.user("ada").session()
    )
    assert reply.sources[0].document_id == name


def test_the_first_search_upgrades_what_an_older_version_stored(open_store, monkeypatch):
    monkeypatch.setattr(upgrade, "_BATCH", 2)
    versions = [".".join(order) for order in permutations("428")]
    with monkeypatch.context() as older:
        older.setattr(item_format, "with_identifiers", lambda terms, *rest: terms)
        store = open_store(embedder="hashing")
        for number, version in enumerate(versions):
            store.knowledge.add_text(f"Release {version}", id=f"notes-{number}.md")
        store.user("ada").session("a").append(Message("user", "I set maxRetryDelay to 5"))
        assert store.user("ada").memory.search("retry", mode="keyword") == []
        refs = {hit.ref for hit in store.knowledge.search("release")}
    with store._resources.db.write() as tx:
        tx.run("UPDATE tk_collections SET upgraded_to = ''")
        vectors = set(tx.all("SELECT item, revision FROM tk_vectors"))
    assert [store.knowledge.search(v)[0].text[8:] for v in versions] == versions
    assert first(store, "Summarize notes-3.md") == "notes-3.md"
    assert store.user("ada").memory.search("retry")[0].score >= 0.5
    assert {hit.ref for hit in store.knowledge.search("release")} == refs
    with store._resources.db.read() as tx:
        assert len(vectors) >= 6 and vectors <= set(tx.all("SELECT item, revision FROM tk_vectors"))
    assert store.doctor(deep=True).ok


def test_a_store_of_version_1_is_upgraded_once(tmp_path):
    old = Path(__file__).parents[1] / "stored/0001/store.sqlite"
    waiting = "SELECT count(*) FROM tk_collections WHERE upgraded_to IS NOT NULL"
    with Store(shutil.copy(old, tmp_path), embedder="hashing") as store:
        counts = []
        for _ in range(3):
            with store._resources.db.read() as tx:
                counts.append(tx.value(waiting))
            assert first(store, "refunds") == "policy"
    assert counts[0] - 1 == counts[1] == counts[2]


@given(st.text() | st.text("aAv1._- /"))
def test_any_text_gives_terms_that_fit_31_bits(text):
    asked = identifiers.query_identifiers(text)
    terms = [*identifiers.text_terms(text), *identifiers.file_terms(text), *asked.required]
    assert all(0 <= term < 2**31 for term in [*terms, *asked.optional])
