"""Membership, what members recall, and how a group's data moves and goes."""

import json
import zipfile

import pytest

from tests.search.making import corpus
from threadkeep import (
    Agent,
    ConflictError,
    InvalidInputError,
    Store,
    ToolCall,
    ToolContext,
    memory_tool,
    tool,
)
from threadkeep.testing import FunctionModel


@pytest.fixture
def hr(store):
    group = store.group("hr")
    group.add("ada")
    group.memory.add("The salary review is in March", key="review")
    group.knowledge.add_text("Salary bands are confidential.", id="bands")
    return group


def sent(session, question="When is the salary review?", **options):
    """All the text of the request that answers a question."""
    requests = []
    Agent(FunctionModel(lambda r: requests.append(r) or "Noted."), **options).run(
        question, session=session
    )
    return "\n".join(message.text for message in requests[-1].messages)


def owners(hits):
    return sorted(hit.group or ("app" if hit.shared else "own") for hit in hits)


def test_a_search_covers_own_data_the_groups_and_the_apps(store, hr):
    ada = store.user("ada")
    ada.memory.add("My salary is paid monthly")
    store.memory.add("Salary day is the 25th")
    store.group("finance").memory.add("The salary budget is frozen")
    assert owners(ada.memory.search("salary")) == ["app", "hr", "own"]
    assert owners(ada.memory.search("salary", groups=False)) == ["app", "own"]
    assert owners(ada.memory.search("salary", shared=False, groups=["finance", "hr"])) == [
        "hr",
        "own",
    ]
    assert owners(store.user("bob").memory.search("salary")) == ["app"]
    assert owners(store.memory.search("salary")) == ["app"]
    assert [hit.source for hit in ada.knowledge.search("salary")] == ["bands, group hr"]
    assert [fact.text for fact in ada.memory.list()] == ["My salary is paid monthly"]


def test_group_ids_and_user_ids_never_collide(store, hr):
    store.user("hr").memory.add("My salary is secret")
    assert owners(store.user("hr").memory.search("salary")) == ["own"]
    assert "secret" not in str(store.user("ada").memory.search("salary"))
    with pytest.raises(InvalidInputError, match="reserved"):
        store.user(hr.scope.user)
    assert [user.id for user in store.users()] == ["ada", "hr"]
    assert store.user("hr").erase()
    assert len(hr.memory.list()) == 1


def test_members_and_groups_are_listed_by_page(store, hr):
    hr.add("bob", may_write=True)
    store.group("a:b%3A").memory.add("Has only data")
    store.group("z").add("ada")
    first = hr.members(limit=1)
    members = [*first, *hr.members(after=first.next)]
    assert [(member.id, member.may_write) for member in members] == [("ada", False), ("bob", True)]
    first = store.groups(limit=2)
    assert [group.id for group in [*first, *store.groups(after=first.next)]] == [
        "a:b%3A",
        "hr",
        "z",
    ]
    assert [group.id for group in store.user("ada", groups=["m"]).groups()] == ["hr", "m", "z"]
    assert not hr.add("bob").may_write
    assert (hr.remove("bob"), hr.remove("bob")) == (True, False)


def test_the_model_is_told_whose_each_item_is(store, hr):
    store.user("ada").memory.add("My salary review went well")
    store.memory.add("A salary review takes an hour")
    text = sent(store.user("ada").session())
    for label in ("group hr's fact", "personal fact", "shared fact"):
        assert f"] {label}," in text


def test_a_groups_pinned_facts_reach_its_members_only(store, hr):
    hr.memory.add("Answer in French", pinned=True)
    assert "French" in sent(store.user("ada").session(), "Hello")
    assert "French" not in sent(store.user("bob").session(), "Hello")


def test_a_quote_is_withdrawn_when_membership_ends(open_store, store, hr):
    session = store.user("ada").session()
    assert "March" in sent(session)
    assert "no longer holds" not in sent(session, "Thanks")
    open_store().group("hr").remove("ada")
    assert "March" not in sent(session, "And when was that?")
    assert "March" not in str(session.context.request(2))
    hr.add("ada")
    assert "March" in str(session.context.request(2))


def test_a_groups_changed_fact_is_said_to_hold_no_longer(store, hr):
    session = store.user("ada").session()
    sent(session)
    hr.memory.add("The salary review is in June", key="review")
    text = sent(session)
    assert "June" in text and "no longer holds" in text


def test_carried_groups_go_with_a_turn_to_another_process_and_into_tools(open_store, store, hr):
    @tool(needs_approval=True)
    def look(context: ToolContext) -> str:
        """Look it up."""
        return str(len(context.user.memory.search("salary", kind="fact")))

    def answer(request):
        if request.messages[-1].role == "user":
            return [ToolCall(name="look", arguments={})]
        return f"{request.messages[-1].text} {'March' in request.messages[0].text}"

    agent = Agent(FunctionModel(answer), tools=[look])
    bob = store.user("bob", groups=["hr"])
    paused = agent.run("When is the salary review?", session=bob.session("s"))
    assert owners(paused.sources)[0] == "hr"
    other = open_store()
    other.runs.get(paused.run_id).approve()
    assert agent.resume(paused.run_id, store=other).text == "1 True"
    assert bob.runs.get(paused.run_id).wait().sources
    # The same user without the group, as with another token.
    assert not store.user("bob").runs.get(paused.run_id).wait().sources
    assert "March" not in sent(store.user("bob").session("s"))


def test_a_model_cannot_change_a_groups_fact(store, hr):
    hr.add("ada", may_write=True)
    fact = hr.memory.get(key="review")

    def answer(request):
        call = ToolCall(name="memory", arguments={"action": "forget", "id": fact.id})
        return [call] if request.messages[-1].role == "user" else "Done."

    reply = Agent(FunctionModel(answer), tools=[memory_tool]).run(
        "Forget it", session=store.user("ada").session()
    )
    assert "no fact" in reply.messages[2].text
    assert hr.memory.get(key="review") == fact


def test_erasing_a_user_ends_their_memberships_and_leaves_the_groups_data(store, hr):
    assert store.user("ada").erase()
    assert not hr.members()
    assert len(hr.memory.list()) == 1
    (check,) = (check for check in store.doctor().checks if check.name == "groups")
    assert check.status == "warning" and "'hr'" in check.detail


def test_erasing_a_group_leaves_nothing_of_it(store, hr, db_url, tmp_path):
    doomed = store.group("xylophonists")
    doomed.add("ada")
    doomed.memory.add("The salary review is in Zanzibar", entities=["Quokka"])
    doomed.knowledge.add_text("Zanzibar salary rules")
    token = store.tokens.create("bob", groups=["hr"], write_groups=["xylophonists"])
    session = store.user("ada").session()
    assert "Zanzibar" in sent(session)
    assert (doomed.erase(), doomed.erase()) == (True, False)
    assert "Zanzibar" not in sent(session)
    assert [group.id for group in store.groups()] == ["hr"]
    left = store.tokens.check(token.secret)
    assert (left.groups, left.write_groups) == (("hr",), ())
    assert all(check.status == "ok" for check in store.doctor(deep=True).checks)
    for file in tmp_path.glob("store.db*"):
        assert b"Zanzibar" not in file.read_bytes() and b"Quokka" not in file.read_bytes()


def test_a_group_moves_by_export_backup_and_copy(store, hr, tmp_path):
    hr.add("bob", may_write=True)
    store.user("ada").memory.add("I like tea")
    report = hr.export(tmp_path / "hr.zip")
    assert (report.facts, report.documents) == (1, 1)
    store.backup(tmp_path / "backup.db")
    store.copy(tmp_path / "copy.db")
    for name in ("new.db", "backup.db", "copy.db"):
        with Store(tmp_path / name, embedder=None) as other:
            for _ in range(2):
                assert other.import_file(tmp_path / "hr.zip").format == "group"
            assert other.group("hr").members() == hr.members()
            assert owners(other.user("ada").knowledge.search("salary")) == ["hr"]
            assert owners(other.user("ada").memory.search("salary")) == ["hr"]
    with pytest.raises(InvalidInputError, match="group's export"):
        store.user("cy").import_file(tmp_path / "hr.zip")
    hr.memory.forget(hr.memory.get(key="review").id)
    with pytest.raises(ConflictError, match="group 'hr' already has"):
        store.import_file(tmp_path / "hr.zip")


def test_a_users_export_names_their_groups_and_grants_none(store, hr, tmp_path):
    sent(store.user("ada").session("s"))
    store.user("ada").export(tmp_path / "ada.zip")
    with zipfile.ZipFile(tmp_path / "ada.zip") as zipped:
        assert json.loads(zipped.read("manifest.json"))["member_of"] == ["hr"]
        assert not any(b"March" in zipped.read(name) for name in zipped.namelist())
    (eve := store.user("eve")).import_file(tmp_path / "ada.zip")
    assert not eve.groups()
    assert "March" not in str(eve.session("s").context.request())


@pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
def test_many_groups_rank_as_one_collection_of_their_items_would(open_store):
    texts = [item.text for item in corpus(200)]
    spread, whole = (open_store(app=app, embedder="hashing") for app in ("spread", "whole"))
    for number in range(10):
        spread.group(f"g{number}").add("ada")
        for owner in (spread.group(f"g{number}"), whole):
            facts = owner.memory.add_many(texts[20 * number : 20 * number + 20])
            owner.memory.search("warm")
            owner.memory.retract(facts[0].id)
    for query in texts[:40:3]:
        pooled, plain = (s.user("ada").memory.search(query, 3) for s in (spread, whole))
        assert [hit.text for hit in pooled][:1] == [hit.text for hit in plain][:1]
        assert pooled[0].score == pytest.approx(plain[0].score, abs=0.02)
        assert pooled.scanned == plain.scanned == 190
        assert all(hit.group == f"g{texts.index(hit.text) // 20}" for hit in pooled)
