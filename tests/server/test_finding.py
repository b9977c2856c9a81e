"""What the inspector asks of the API: searches, titles, stopped turns and previews."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.serving import ok, refused
from threadkeep import Agent, Message, ModelError, Thinking, ToolCall, ToolResult
from threadkeep.messages import encode_message
from threadkeep.store.finding import Words
from threadkeep.testing import FunctionModel


def everything(http, path, **params):
    """The items of every page. None may be longer than was asked for."""
    page = ok(http.get(f"/api/{path}", params=params))
    assert len(page["items"]) <= params.get("limit", 100)
    rest = everything(http, path, **params | {"after": page["next"]}) if page["next"] else []
    return page["items"] + rest


def found(http, q, **params):
    return [(s["user"], s["id"]) for s in everything(http, "sessions", q=q, **params)]


@given(st.text(min_size=1), st.text(), st.sampled_from([str, str.upper, str.lower]))
def test_the_databases_never_pass_over_a_message_that_has_the_words(query, more, case):
    words, message = Words(query), Message("user", case(query) + more)
    assert not words.are_in(message.text) or (
        words.needle.lower() in encode_message(message, 0).lower()
    )


def test_sessions_are_found_by_their_words_and_only_by_who_may_read_them(serve):
    server = serve()
    ada, bob = server.store.user("ada"), server.store.user("bob")
    ada.session("open").append(
        Message("system", "Never mention the vault"),
        Message("user", 'Grüße aus "Köln": 100% Ärger, ЗАКАЗ 订单'),
        Message("assistant", parts=[Thinking("a hunch"), ToolCall("pay", {"to": "DE-89"}, "c")]),
        Message("tool", parts=[ToolResult("c", "no file /srv/keys", "pay", True)]),
    )
    ada.session("diary", private=True).append(Message("user", "Leaving Köln"))
    bob.session("his").append(Message("user", "Köln too"), Message("user", "popped"))
    bob.session("his").pop()
    hers = [("ada", "open")]
    for q in ("ärger GRÜ", '"köln"', "100%", "заказ", "订单", "de-89"):
        assert found(server.admin, q) == found(server.ada, q) == hers, q
        assert found(server.bob, q) == [], q
    for q in ("vault", "/srv/keys"):
        assert (found(server.admin, q), found(server.ada, q)) == (hers, [])
        assert everything(server.ada, "session/matches", session_id="open", q=q) == []
    for q in ("hunch", "popped", "role", "1_0", "\0"):
        assert found(server.admin, q) == [], q
    assert found(server.admin, "köln", limit=1) == [("bob", "his"), ("ada", "diary"), *hers]
    assert found(server.bob, "köln") == found(server.admin, "BOB") == [("bob", "his")]
    assert refused(server.bob.get("/api/session/matches?session_id=open&q=a"))[0] == 404

    ada.session("open").fork("branch")
    ada.session("open").delete()
    [branch] = everything(server.ada, "sessions", q="ärger")
    assert (branch["title"][:9], branch["match"]["position"]) == ("Grüße aus", 2)
    ada.session("branch").clear()
    assert found(server.ada, "ärger") == []
    assert everything(server.ada, "sessions")[0]["title"] is None


def test_a_search_pages_through_long_lists_without_gaps_or_repeats(serve):
    server = serve()
    ada = server.store.user("ada")
    said = [f"{'Needle' if n % 7 == 0 or n > 90 else 'hay'} {n}" for n in range(1, 101)]
    wanted = [text for text in said if "Needle" in text]
    ada.memory.add_many(said)
    ada.session("s").append(*(Message("user", text) for text in said))
    facts = everything(server.ada, "memory/facts", q="needle", limit=5)
    assert sorted(fact["text"] for fact in facts) == sorted(wanted)
    matches = everything(server.ada, "session/matches", session_id="s", q="needle", limit=5)
    assert [match["found"] + match["after"] for match in matches] == wanted[::-1]
    window = everything(server.ada, "session/messages", session_id="s", upto=12, limit=5)
    assert [message["text"] for message in window] == said[11::-1]


def test_runs_are_in_order_of_time_and_a_user_is_not_told_why_one_failed(serve):
    def answer(request):
        if request.question == "fail":
            raise ModelError("No key at /srv/keys")
        return "Fine."

    server = serve()
    agent, ada = Agent(FunctionModel(answer), name="other"), server.store.user("ada")
    for name in "aba":
        agent.run("hello", session=ada.session(name))
    with pytest.raises(ModelError):
        agent.run("fail", session=ada.session("b"))
    for http in (server.admin, server.ada):
        assert [run["session_id"] for run in everything(http, "runs", limit=1)] == [*"baba"]
        last, *rest = everything(http, "session/messages", user="ada", session_id="b")
        assert last["stopped"]["resumable"] and last["stopped"]["id"] == last["run_id"]
        assert ("/srv/keys" in str(last)) == (http is server.admin)
        assert [message["stopped"] for message in rest] == [None, None]


def test_a_preview_changes_nothing_and_names_what_forgetting_then_takes(serve):
    server = serve()
    ada, team = server.store.user("ada"), server.store.group("team")
    ada.session("s").append(Message("user", "Hello. I work at Acme."))
    [statement] = ada.memory.profile()
    assert [m.text for m in ada.memory.preview_forget(statement).messages] == [statement.text]
    fact = ada.memory.add("Works at Acme", entities=["Acme"])
    plan = ada.memory.preview_forget(fact.id)
    assert (plan.versions, [entity.name for entity in plan.entities]) == ((fact,), ["Acme"])
    assert [(m.session_id, m.position, m.text) for m in plan.messages] == [
        ("s", 1, "I work at Acme")
    ]
    assert {hit.kind for hit in ada.memory.search("Acme")} == {"fact", "entity", "turn"}
    ada.memory.forget(fact.id)
    assert not ada.memory.search("Acme")

    team.add("ada", may_write=True)
    shared = team.memory.add("The gate code is 4417")
    for user in ("ada", "bob"):
        server.store.user(user).session("t").append(Message("assistant", shared.text))
    address = f"/api/memory/forget/preview?group=team&id={shared.id}"
    for http, users in ((server.admin, ["ada", "bob"]), (server.ada, ["ada"])):
        assert [message["user"] for message in ok(http.get(address))["messages"]] == users
    assert refused(server.bob.get(address))[0] == 403


def test_a_renamed_entity_keeps_its_facts_under_the_new_name_alone(store):
    memory = store.user("ada").memory
    memory.add("Ships in March", entities=["Borealis"])
    memory.entities.add("borealis", rename="Atlas")
    assert memory.entities.get("Borealis") is None
    assert [hit.text for hit in memory.search("Atlas", kind="fact")] == ["Ships in March"]
    assert not memory.search("Borealis")
