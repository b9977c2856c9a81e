"""A first message that is edited or sent again loses nothing, and repeats no tool."""

import pytest

from tests.server.test_completions import (
    Counting,
    ask,
    count_entries,
    paying,
    say,
    stored,
    user,
    words,
)
from threadkeep.server.completions import turns

NAMED = {"Threadkeep-Session": "s"}
GREETING = {"role": "assistant", "content": "Welcome!"}
EXAMPLES = [user("2+2?"), {"role": "assistant", "content": "4"}]
NOTED = "I have made a note of that, and will keep it in mind from now on."
named_or_not = pytest.mark.parametrize("headers", [None, NAMED], ids=["unnamed", "named"])


def allergy(food):
    return f"I am allergic to {food}."


def remembered(server):
    hits = server.store.user("ada").memory.search("allergic to, dog called", k=50)
    found = " ".join(hit.text for hit in hits)
    return {word for word in ("peanuts", "sesame", "mustard", "Rex") if word in found}


@named_or_not
@pytest.mark.parametrize("before", [[], [GREETING]], ids=["no greeting", "greeting"])
@pytest.mark.parametrize("later", [[], ["My dog is called Rex."]], ids=["one turn", "two turns"])
def test_a_first_message_that_is_edited_in_place_is_corrected(serve, headers, before, later):
    server, old = serve((script := Counting(NOTED)).model), [*before]
    for text in (allergy("peanuts"), *later):
        say(server.ada, old, text, headers=headers)
    new, dog = [*old], {"Rex"} if later else set()
    for food in ("sesame", "mustard"):
        new[len(before)] = user(allergy(food))
        say(server.ada, new, "Go on", headers=headers)
        assert remembered(server) == {food} | dog and "peanuts" not in script.seen
    entries = count_entries(server)
    ask(server.ada, new[:-1], {"x-stainless-retry-count": "1", **(headers or {})})
    assert count_entries(server) == entries
    say(server.ada, old, "Back here", headers=headers)
    assert remembered(server) == {"peanuts"} | dog
    assert words(old) in stored(server) and words(new) in stored(server)


def test_a_first_message_after_a_greeting_is_corrected_in_a_named_session(serve):
    server = serve(Counting().model)
    for food in ("peanuts", "sesame", "mustard"):
        say(server.ada, [GREETING], allergy(food), headers=NAMED)
        assert remembered(server) == {food}


@pytest.mark.parametrize("later", [[], ["My dog is called Rex."]], ids=["one turn", "two turns"])
def test_a_named_session_forgets_a_first_message_once_the_history_starts_at_its_edit(serve, later):
    server, old, new = serve(Counting("No peanuts, then.").model), [], []
    for text in (allergy("peanuts"), *later):
        say(server.ada, old, text, headers=NAMED)
    dog = {"Rex"} if later else set()
    say(server.ada, [], allergy("mustard"), headers=NAMED)
    say(server.ada, new, allergy("sesame"), headers=NAMED)
    assert remembered(server) == {"peanuts", "mustard", "sesame"} | dog
    for keep in (None, None, 3):
        say(server.ada, new, f"Go on {len(new)}", keep, headers=NAMED)
        assert remembered(server) == {"sesame"} | dog
    assert count_entries(server) == len(old) + 2 + len(new)
    say(server.ada, old, "Back here", headers=NAMED)
    assert remembered(server) >= {"peanuts"} | dog


@pytest.mark.parametrize("keep", [None, 1, 2, 3])
def test_a_second_message_that_resembles_the_first_is_no_edit(serve, keep):
    server, history = serve(Counting().model), []
    for text in (allergy("peanuts"), allergy("sesame"), "Go on", "And on"):
        say(server.ada, history, text, keep, headers=NAMED)
    assert remembered(server) == {"peanuts", "sesame"} and stored(server) == [words(history)]


def test_conversations_whose_first_messages_are_alike_are_all_remembered(serve):
    server = serve(Counting(*["OK"] * 5).model)
    for food in ("peanuts", "sesame"):
        history = []
        for text in (allergy(food), "Thanks"):
            say(server.ada, history, text)
    ask(server.ada, [user(allergy("mustard")), *history[1:], user("Made elsewhere")])
    assert remembered(server) == {"peanuts", "sesame", "mustard"}


def test_two_conversations_with_one_first_message_both_go_on_and_recall_each_other(serve):
    server, first, second = serve((script := Counting()).model), [], []
    for history in (first, second):
        say(server.ada, history, allergy("peanuts"))
    say(server.ada, first, "My dog is called Rex.")
    say(server.ada, second, "What is my dog called?")
    assert "Rex" in script.seen and remembered(server) == {"peanuts", "Rex"}
    assert stored(server) == sorted([words(first), words(second)])


def test_an_edit_that_fits_two_conversations_hides_nothing_of_either(serve):
    server, first, second = serve(Counting("Hello!", "Hello!").model), [], []
    for history in (first, second):
        say(server.ada, history, "Hi")
    say(server.ada, first, allergy("peanuts"))
    say(server.ada, second, allergy("sesame"))
    say(server.ada, second[:2], allergy("mustard"))
    assert remembered(server) == {"peanuts", "sesame", "mustard"}


@pytest.mark.parametrize("keep", [1, 2])
def test_a_named_session_goes_on_from_the_answer_that_the_user_saw_last(serve, keep):
    server, history = serve((script := Counting()).model, agent={"recall": False}), []
    ask(server.ada, [user("Ask me a question")], NAMED)
    for text in ("Ask me a question", "yes", "no"):
        say(server.ada, history, text, keep, headers=NAMED)
    assert script.seen == " | ".join(words(history[:-1]))


@pytest.mark.parametrize("before", [[GREETING], EXAMPLES], ids=["greeting", "examples"])
@pytest.mark.parametrize("why", ["key", "went on", "an hour later", None])
def test_a_first_message_after_an_apps_own_can_be_a_new_request(serve, monkeypatch, before, why):
    (server, paid), history = paying(serve), [*before]
    say(server.ada, history, "Pay")
    if why == "went on":
        say(server.ada, history, "Again")
    if why == "an hour later":
        monkeypatch.setattr(turns, "_RETRY_MICROS", 0)
    paid.clear()
    key = {"Idempotency-Key": "k"} if why == "key" else {}
    for retries in "01":
        ask(server.ada, [*before, user("Pay")], key | {"x-stainless-retry-count": retries})
        assert paid == ([5] if why else [])
        monkeypatch.undo()
    ask(server.ada, [*before, user("Pay")])  # Regenerated.
    assert paid == ([5] if why else [])


def test_a_private_copy_of_a_conversation_corrects_nothing_and_is_not_remembered(serve):
    server, history = serve(Counting(NOTED).model), []
    say(server.ada, history, allergy("peanuts"))
    history[0] = user(allergy("sesame"))
    say(server.ada, history, "My dog is called Rex.", headers={"Threadkeep-Private": "true"})
    assert remembered(server) == {"peanuts"}


@named_or_not
def test_regenerating_the_answer_to_an_edited_first_message_repeats_no_tool(serve, headers):
    (server, paid), history = paying(serve, NOTED), []
    say(server.ada, history, "I owe Ann 5", headers=headers)
    history[0] = user("I owe Ann 6")
    say(server.ada, history, "Pay", headers=headers)
    for _ in range(2):
        ask(server.ada, history[:-1], headers)
    assert paid == [5]
