from datetime import UTC, datetime, timedelta, timezone
from unittest.mock import ANY

import pytest

from threadkeep import (
    Agent,
    InvalidInputError,
    LastTurns,
    Message,
    NoHistory,
    NotFoundError,
    Recall,
    Source,
    Store,
)
from threadkeep.memory import ModelMemory
from threadkeep.memory.statements import links
from threadkeep.testing import FunctionModel

ALLERGY = "I am severely allergic to peanuts."


def say(user, text, days_ago=1, session=None, **fields):
    fields.setdefault("at", datetime.now(UTC) - timedelta(days_ago))
    (session or user.session()).append(Message("user", text, **fields))


def run(user, message, session=None, **options):
    """The request's text, and the reply."""
    requests = []
    agent = Agent(FunctionModel(lambda request: requests.append(request) or "Fine."), **options)
    reply = agent.run(message, session=session or user.session(private=True))
    return "\n".join(message.text for message in requests[0].messages), reply


def sent(user, message, session=None, **options):
    return run(user, message, session, **options)[0]


def texts(user):
    return [hit.text for hit in user.memory.profile()]


@pytest.fixture(params=["local", "hashing", None])
def anyone(request):
    """A user with each kind of embedder."""
    with Store(":memory:", embedder=request.param) as store:
        yield store.user("ada")


def test_a_constraint_reaches_a_request_that_never_mentions_it(store, ada):
    say(ada, f"What is a quick dinner? {ALLERGY}")
    text, reply = run(ada, "Book me a table")
    assert ALLERGY in text and "Today is" in text
    assert reply.sources == []
    assert ALLERGY in ada.recall("Book me a table").text
    assert ALLERGY not in sent(store.user("bob"), "Book me a table")
    assert [hit.text for hit in run(ada, "What am I allergic to?")[1].sources] == [ALLERGY]


def test_the_profile_can_be_turned_off_and_no_history_leaves_statements_out(ada):
    say(ada, ALLERGY)
    ada.memory.add("Lives in Oslo")
    assert sent(ada, "Book me a table", recall=Recall(profile=0)) == "Book me a table"
    text = sent(ada, "Am I allergic to peanuts?", history=NoHistory())
    assert "Oslo" in text and ALLERGY not in text


def test_the_profile_is_sent_once_and_a_change_is_appended(ada):
    say(ada, ALLERGY)
    session = ada.session("now")
    first = sent(ada, "I am vegan.", session)
    say(ada, "I use a wheelchair.")
    second = sent(ada, "Hello", session)
    assert second.startswith(first)
    assert [second.count(text) for text in (ALLERGY, "vegan", "wheelchair")] == [1, 1, 1]
    assert sent(ada, "Thanks!", session) == f"{second}\nFine.\nThanks!"
    assert "\n".join(m.text for m in session.context.request(4).messages) == second


def test_the_profile_comes_again_when_the_window_moves(ada):
    session = ada.session("now")
    for message in (ALLERGY, "Hello", "Hello", "Hello", "Hello"):
        assert sent(ada, message, session, history=LastTurns(1)).count(ALLERGY) == 1


def test_health_comes_first_however_much_else_there_is(ada):
    say(ada, ALLERGY, 300)
    ada.session().append(
        *(Message("user", f"I love the films of director {n}.") for n in range(200))
    )
    say(ada, "I live in Oslo.", 200)
    profile = texts(ada)
    assert profile[:2] == [ALLERGY, "I live in Oslo."]
    assert sum(map(len, profile)) <= 2400


def test_repeats_collapse_into_the_newest_but_two_allergies_do_not(ada):
    for days, text in ((9, ALLERGY), (5, ALLERGY), (3, ALLERGY.replace("peanuts", "sesame"))):
        say(ada, text, days)
    ages = sorted((datetime.now(UTC) - hit.at).days for hit in ada.memory.profile())
    assert ages == [3, 5]


def test_whatever_hides_or_erases_a_turn_reaches_its_statements(ada):
    sessions = {name: ada.session(name) for name in ("private", "popped", "forgotten", "deleted")}
    for name, session in sessions.items():
        say(ada, f"I am allergic to {name} things.", session=session)
    witness = ada.session("witness")
    assert sent(ada, "Hello", witness).count("allergic") == 4
    sessions["private"].set_private(True)
    sessions["popped"].pop()
    ada.memory.forget_turn("forgotten", 1)
    sessions["deleted"].delete()
    assert texts(ada) == []
    assert "things" not in sent(ada, "What am I allergic to?")
    replayed = witness.context.request().messages[0].text
    assert "deleted" not in replayed and "forgotten" not in replayed


def test_a_fact_with_a_secret_enters_only_if_pinned(ada):
    fact = ada.memory.add("tulip", key="wifi_password")
    assert texts(ada) == []
    ada.memory.pin(fact.id)
    assert texts(ada) == ["tulip"]


def test_items_can_be_taken_out_and_pinned(store, ada, tmp_path):
    say(ada, ALLERGY, 9)
    say(ada, ALLERGY)
    say(ada, "I bought a lamp yesterday.")
    fact = ada.memory.add("Lives in Oslo")
    for hit in ada.memory.profile():
        ada.memory.exclude(hit)
    assert texts(ada) == []
    assert sorted(hit.text for hit in ada.memory.excluded()) == [ALLERGY, "Lives in Oslo"]
    assert store.user("bob").memory.excluded() == []
    assert ALLERGY in sent(ada, "Am I allergic to peanuts?")
    ada.memory.pin(ada.memory.search("lamp")[0].ref)
    ada.memory.unpin(fact.id)
    assert [hit.text for hit in ada.memory.excluded()] == [ALLERGY]
    expected = [("I bought a lamp yesterday.", True), ("Lives in Oslo", False)]
    assert [(hit.text, hit.pinned) for hit in ada.memory.profile()] == expected
    ada.export(tmp_path / "ada.zip")
    (copy := store.user("copy")).import_file(tmp_path / "ada.zip")
    assert [(hit.text, hit.pinned) for hit in copy.memory.profile()] == expected


def test_only_a_users_own_items_can_be_marked(store, ada):
    say(ada, ALLERGY)
    store.memory.add("The office closes at five", pinned=True)
    shared, own = ada.memory.profile()
    with pytest.raises(NotFoundError):
        store.user("bob").memory.exclude(own)
    with pytest.raises(InvalidInputError, match="store.memory"):
        ada.memory.exclude(shared)
    with pytest.raises(InvalidInputError, match="not the `ref`"):
        ada.memory.pin("peanuts")


@pytest.mark.parametrize(
    ("old", "new", "question"),
    [
        ("I work at Northwind.", "I just joined Contoso.", "Where do I work?"),
        ("I live in Paris.", "We moved to Porto.", "Where did I live before Porto? Paris?"),
        ("I drive a Golf.", "Sold the Golf.", "What do I drive?"),
        ("I love sushi.", "I've gone off sushi.", "Do I love sushi?"),
        ("Ich wohne in Bonn.", "Wir sind nach Kiel gezogen.", "Wo wohne ich?"),
    ],
)
def test_an_old_value_never_travels_alone(anyone, old, new, question):
    say(anyone, old, 60)
    say(anyone, new, 30)
    anyone.memory.catch_up()
    assert "later than [" in sent(anyone, question)
    for room in (20, 40, 60, 100, 8000):
        text = sent(anyone, question, recall=Recall(profile=room % 8000, max_characters=room))
        assert new in text or old not in text
    assert new in text and old in text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("My Skoda is nine years old.", "Picked up the new Toyota this morning!"),
        ("We rent a flat in Graz.", "All unpacked at the house in Linz."),
    ],
)
def test_a_replacement_needs_no_word_in_common(old, new):
    with Store(":memory:") as store:
        user = store.user("ada")
        for days, text in ((60, old), (45, "I love jazz."), (30, new), (9, "I have two cats.")):
            say(user, text, days)
        hits = user.memory.search(old, 1, corrections=True)
        assert [(hit.text, hit.later_than) for hit in hits] == [(new, (hits[1].ref,)), (old, ())]


def test_a_models_search_brings_corrections_that_it_may_see(ada):
    say(ada, "I work at Northwind.", 60)
    say(ada, "I just joined Contoso.", 30, session=(later := ada.session("later")))
    new, old = ModelMemory(ada.memory).search("Northwind", 1)
    assert (new["text"], new["later_than_results"]) == ("I just joined Contoso.", [2])
    assert old["text"] == "I work at Northwind."
    later.set_private(True)
    assert ModelMemory(ada.memory).search("Northwind", 1) == [old | {"relevance": ANY}]


def test_a_change_is_linked_to_what_was_read_before_it(ada):
    say(ada, "I live in Paris.", 60)
    assert "later" not in sent(ada, "Hello")
    say(ada, "We moved to Porto.")
    assert "later than [" in sent(ada, "Hello")


def test_repeated_small_talk_is_no_change(anyone):
    for days in range(1, 6):
        say(anyone, f"I'm doing fine, just a normal day number {days}.", days)
    assert "later" not in sent(anyone, "What did I say about a normal day?")


def test_a_reranker_moves_statements(ada):
    for drink in ("green", "black", "white", "mint"):
        say(ada, f"I love {drink} tea.")

    def place_of_mint(sign):
        def reranker(query, texts):
            return [sign * ("mint" in text) for text in texts]

        hits = ada.recall("Which tea?", options=Recall(profile=0, reranker=reranker)).hits
        return [hit.text for hit in hits].index("I love mint tea.")

    assert place_of_mint(1) < place_of_mint(-1)


def test_a_keyed_fact_is_found_by_its_key_and_follows_its_old_source(ada):
    say(ada, "My boss is Henrik", session=ada.session("a"))
    ada.memory.add("It is Henrik", key="manager", source=Source("a", 1))
    ada.memory.add("Reports to Ines", key="manager")
    assert ada.memory.search("Who is my manager?")[0].text == "Reports to Ines"
    text = sent(ada, "Who is Henrik?", recall=Recall(profile=0))
    assert text.index("key manager") < text.index("Ines") < text.index("My boss is Henrik")


def test_each_speaker_keeps_their_own_statements(ada):
    say(ada, "I live in Paris.", 9, name="Bo")
    say(ada, "We moved to Porto.", name="Cy")
    text = sent(ada, "Hello")
    assert "] Bo, " in text and "] Cy, " in text and "later" not in text


def test_dates_are_the_users_own(ada):
    zone = timezone(timedelta(hours=-11))
    evening = datetime.now(zone).replace(hour=23, minute=30) - timedelta(1)
    say(ada, "How do volcanoes form?", at=evening)
    say(ada, "Why is the sky blue?", at=evening - timedelta(1))
    text = sent(ada, "What did we discuss yesterday?")
    assert f"{evening.date()}: How do volcanoes" in text and "sky" not in text
    assert f"{datetime.now(zone).date()}. " in text


def test_a_question_about_a_time_gets_its_conversations(anyone):
    for days, text in ((40, "Explain tides"), (5, "Fix my regex"), (3, "Why is the sky blue?")):
        say(anyone, text, days)
    say(anyone, "My dentist appointment is in two weeks.", 4)

    def recalled(question):
        return {hit.text[:3] for hit in run(anyone, question, recall=Recall(profile=0))[1].sources}

    assert recalled("What did we talk about over the last week?") == {"Fix", "Why", "My "}
    assert recalled("Summarize the last week") == {"Fix", "Why", "My "}
    assert recalled("What did we discuss last time?") == {"Why"}
    assert recalled("What is coming up?") == {"My "}
    assert recalled("What do you know about me?") == {"My "}


def test_a_follow_up_recalls_by_its_conversation(anyone):
    say(anyone, "I can't stand hotels with thin walls.")
    earlier = [Message("user", "Find me hotels in Rome"), Message("assistant", "Three of them.")]
    block = anyone.recall("Which is best for me?", earlier=earlier, options=Recall(profile=0))
    assert "thin walls" in block.text
    assert anyone.recall("Thanks!", earlier=earlier, options=Recall(profile=0)).text == ""


@pytest.mark.parametrize(
    ("said", "others", "asking"),
    [
        (
            "my wifi password is Tr0ub4dor&3x and it keeps failing",
            ["My build keeps failing", "How do I make a strong password?"],
            "What is my wifi password?",
        ),
        (
            "netflix login is priya77 / Tr0ub4dor!92",
            ["What should I watch on Netflix?", "What is my bank password?"],
            "What was my netflix login?",
        ),
        ("my pin for the bank card is Tr0ub4dor", ["whats my balance"], "whats my pin"),
        (
            "Mein Passwort ist Tr0ub4dor!2024x",
            ["Erzähl einen Witz", "Mein Drucker ist kaputt"],
            "Wie ist mein Passwort?",
        ),
        (
            "Mon mot de passe est Tr0ub4dor",
            ["Raconte une blague", "Mon train est en retard"],
            "Quel est mon mot de passe ?",
        ),
        ("我的密码是Tr0ub4dor", ["我的电脑是坏的"], "我的密码是什么？"),
    ],
)
def test_a_turn_with_a_password_is_sent_only_when_asked_for(anyone, said, others, asking):
    say(anyone, said)
    assert [text for text in others if "Tr0ub4dor" in anyone.recall(text).text] == []
    assert "Tr0ub4dor" in anyone.recall(asking).text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I live in Paris.", "I live in Rome."),
        ("My manager is Tom.", "My manager is Sue."),
        ("My budget is 500.", "My budget is now 800."),
    ],
)
def test_the_same_words_with_another_value_are_a_change(old, new):
    with Store(":memory:") as store:
        say(ada := store.user("ada"), old, 60)
        say(ada, new)
        ada.memory.catch_up()
        assert {hit.text for hit in ada.memory.search(old, 1, corrections=True)} == {old, new}


def test_a_constraint_does_not_look_lifted_by_news_of_another(anyone):
    for text in ("I am allergic to shellfish", "i dont drink, 4 years sober", "I dont eat pork"):
        say(anyone, text, 60)
    say(anyone, "started eating fish and eggs again", 9)
    anyone.memory.catch_up()
    assert "later" not in sent(anyone, "Hello")
    say(anyone, "I am no longer allergic to shellfish")
    anyone.memory.catch_up()
    assert sent(anyone, "Hello").count("later than") == 1


def test_a_turn_with_a_card_number_is_sent_only_when_asked_for(ada):
    say(ada, "My card number is 4539 1488 0343 6467, is it safe to give over the phone?")
    assert "4539" not in ada.recall("A card for Joan").text
    assert "4539" not in ada.recall("Birthday card").text
    assert "4539" not in ada.recall("They want me to have an MRI. What happens?").text
    assert "4539" in ada.recall("What is my card number?").text


def test_links_that_are_found_bit_by_bit_are_those_found_at_once(store, open_store, monkeypatch):
    monkeypatch.setattr(links, "_PAIRS_AT_ONCE", 20)
    monkeypatch.setattr(links, "_REFRESHED", 2)
    said = [
        *("I live in Leeds.", "I work at Northwind.", "I drive a Golf.", "I love jazz."),
        *("I moved to Bristol.", "I just joined Contoso.", "I sold the Golf.", "I moved to York."),
    ]
    asked = ["Where do I live?", "Where do I work?", "Which car do I drive?"]
    for month, text in enumerate(said, 1):
        at = datetime(2024, month, 1, tzinfo=UTC)
        store.user("ada").session().append(Message("user", text, at=at))
        store.user("ada").memory.search(asked[month % 3], k=1, corrections=True)
    ours, afresh = (one.user("ada").recall(asked[0]).text for one in (store, open_store()))
    assert ours == afresh and ours.count("later than") >= 3
