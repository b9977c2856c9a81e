"""An answer that used a document or a group's fact leaves recall with it, and no other does."""

import pytest

from threadkeep import Agent, Message
from threadkeep.testing import FunctionModel

TEXT = "The salary review is in March. Managers rank their staff secretly beforehand."
QUESTION = "When is the salary review?"
GROUP = 'h:"ř'  # Both a reference and a record escape it.


def say(session, text, answer="Noted."):
    """One turn. Returns all that the model was sent."""
    requests = []
    Agent(FunctionModel(lambda r: requests.append(r) or answer)).run(text, session=session)
    return "\n".join(message.text for message in requests[-1].messages)


def is_recalled(user, answer):
    return answer in [hit.text for hit in user.memory.search(answer, 50, kind="turn")]


def holding(group, kind="document"):
    group.add("ada")
    if kind == "fact":
        group.memory.add(TEXT)
    else:
        group.knowledge.add_text(TEXT, id="reviews")
    return group


@pytest.fixture(
    params=[
        "erase her own document",
        "erase the app's document",
        "erase a group's document",
        "erase a group with a document",
        "erase a group with a fact",
        "leave a group with a document",
        "leave a group with a fact",
    ]
)
def lose(request, store, open_store):
    """Gives Ada the text. Calling it takes that away, in another process."""
    case, other = request.param, open_store()
    if "group" not in case:
        owner = other.user("ada") if "own" in case else other
        owner.knowledge.add_text(TEXT, id="reviews")
        return lambda: owner.knowledge.erase("reviews")
    holding(store.group(GROUP), case.split()[-1])
    if case.startswith("leave"):
        return lambda: other.group(GROUP).remove("ada")
    if "group's" in case:
        return lambda: other.group(GROUP).knowledge.erase("reviews")
    return other.group(GROUP).erase


@pytest.fixture
def ada(store):
    return store.user("ada")


def test_a_new_session_is_not_told_the_answer_and_its_transcript_stays(ada, lose):
    say(ada.session("old"), QUESTION, "The salary review is in March [1].")
    assert "earlier message from assistant" in say(ada.session(), QUESTION)
    assert lose()
    assert "March" not in say(ada.session(), QUESTION)
    assert "March" in ada.session("old").messages()[1].text
    assert is_recalled(ada, QUESTION)


USED = [
    "Early in spring [1].",
    "Towards Easter [1, 2].",
    "You can look forward to that happening around March, with luck.",
    "Good question. Staff get ranked secretly. Shall I draft a reminder?",
]
UNUSED = ["I cannot tell when the salary review is.", "Ask your union about the salary review."]


def test_answers_go_if_they_cite_or_repeat_it_and_not_for_being_sent_it(ada, lose):
    sessions = {answer: ada.session(private=True) for answer in USED + UNUSED}
    ada.memory.add("My salary review makes me nervous")
    for answer, session in sessions.items():
        quotes = say(session, QUESTION, answer)
        assert "March" in quotes
        if "[1]" in answer and quotes.index("March") > quotes.index("[2]"):
            session.pop(), session.pop()
            say(session, QUESTION, answer.replace("[1]", "[2]"))
    for session in sessions.values():
        session.set_private(False)
    answers = [session.messages()[-1].text for session in sessions.values()]
    assert all(is_recalled(ada, answer) for answer in answers)
    lose()
    assert [answer for answer in answers if is_recalled(ada, answer)] == UNUSED


def test_later_turns_and_forks_that_repeat_it_go_too(ada, lose):
    chat = ada.session("chat")
    say(chat, QUESTION, "Let me think.")
    say(chat, "What is the capital of Peru?", "Lima is the capital of Peru [7].")
    say(chat, "Name a planet", "Mars, after which the Romans named March.")
    say(chat.fork(), "Go on", "Beware, for managers rank their staff, as all firms do.")
    say(chat, "Go on", "It is in March.")
    ada.memory.catch_up()
    lose()
    say(chat, "Say that again", "Once more, March it is.")
    assert is_recalled(ada, "Lima is the capital of Peru [7].")
    assert is_recalled(ada, "Mars, after which the Romans named March.")
    assert not is_recalled(ada, "Beware, for managers rank their staff, as all firms do.")
    assert not is_recalled(ada, "It is in March.")
    assert not is_recalled(ada, "Once more, March it is.")


def test_an_answer_that_repeats_a_recalled_answer_goes_too(ada, lose):
    older = ada.session("older")
    older.append(Message("user", "Hello"))
    say(ada.session(), QUESTION, "The quokka festival falls with it in March [1].")
    quotes = say(older, "When is the quokka festival?", "Expect quokkas around March.")
    assert "March" in quotes and "Managers" not in quotes
    assert is_recalled(ada, "Expect quokkas around March.")
    lose()
    assert not is_recalled(ada, "Expect quokkas around March.")


def test_an_answer_from_another_source_with_like_words_stays(store, ada, lose):
    store.knowledge.add_text("The salary review is in March for interns.", id="interns")
    answer = "For interns the salary review is in March."
    quotes = say(ada.session(), QUESTION, answer)
    assert "Managers" in quotes and "interns" in quotes
    lose()
    assert is_recalled(ada, answer)


def test_leaving_touches_one_member_and_one_group_until_they_are_added_again(store, ada):
    hr, bob, answer = holding(store.group("hr")), store.user("bob"), "It is in March [1]."
    hr.add("bob")
    store.group("h").add("ada")
    for user in (ada, bob):
        say(user.session(), QUESTION, answer)
    store.group("h").remove("ada")
    assert is_recalled(ada, answer)
    hr.remove("ada")
    store.group("h").add("ada")
    assert (is_recalled(ada, answer), is_recalled(bob, answer)) == (False, True)
    hr.add("ada")
    assert is_recalled(ada, answer)


@pytest.mark.parametrize("kind", ["document", "fact"])
def test_what_was_erased_meanwhile_does_not_come_back_with_membership(store, ada, kind):
    hr, answer = holding(store.group("hr"), kind), "It is in March [1]."
    say(ada.session(), QUESTION, answer)
    hr.remove("ada")
    hr.memory.forget(hr.memory.list()[0].id) if kind == "fact" else hr.knowledge.erase("reviews")
    hr.add("ada")
    assert not is_recalled(ada, answer)


@pytest.mark.parametrize("end", ["remove", "erase"])
def test_a_carried_membership_is_reached_too(store, end):
    hr, bob = holding(store.group("hr")), store.user("bob")
    say(store.user("bob", groups=["hr"]).session(), QUESTION, "It is in March.")
    assert is_recalled(bob, "It is in March.")
    hr.remove("bob") if end == "remove" else hr.erase()
    assert not is_recalled(bob, "It is in March.")


def test_erasing_reaches_answers_from_an_earlier_version(store, ada):
    hr = holding(store.group("hr"))
    say(ada.session(), QUESTION, "It is in March.")
    hr.knowledge.add_text("There are no more reviews.", id="reviews")
    hr.knowledge.delete("reviews")
    assert is_recalled(ada, "It is in March.")
    hr.knowledge.erase("reviews")
    assert not is_recalled(ada, "It is in March.")
