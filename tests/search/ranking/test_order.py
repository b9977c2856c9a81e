from datetime import UTC, datetime

import pytest

from threadkeep import Message


def day(month, number=1):
    return datetime(2024, month, number, tzinfo=UTC)


def texts(hits):
    return [hit.text for hit in hits]


def say(user, *statements):
    """Each in a session of its own, a month after the last."""
    for month, text in enumerate(statements, 1):
        user.session(f"s{month}").append(Message("user", text, at=day(month)))


@pytest.mark.parametrize("query", ["我的猫叫什么名字？", "猫", "小白", "iPhone"])
def test_unspaced_text_is_found_by_one_word_or_character(store, query):
    user = store.user("ada")
    say(user, "我的猫叫小白，喜欢玩iPhone。", "明天北京会下雨。")
    assert texts(user.memory.search(query, k=1)) == ["我的猫叫小白，喜欢玩iPhone。"]


def test_the_newer_favourite_comes_first_and_the_older_stays(any_store):
    old, new = "My favourite city is Rome", "My favourite city is now lovely old Lisbon"
    say(any_store.user("turns"), old, new)
    facts = any_store.user("facts").memory
    facts.add(new, at=day(2))
    facts.add(old, at=day(1))
    for memory in (any_store.user("turns").memory, facts):
        assert texts(memory.search("What is my favourite city?")) == [new, old]
        assert texts(memory.search("What is my favourite city?", k=1)) == [new]
        assert texts(memory.search("What was my favourite city originally?", k=1)) == [old]
        assert texts(memory.search("Rome", k=1)) == [old]


@pytest.mark.parametrize(
    ("old", "new", "query", "replaced"),
    [
        ("I live in Berlin", "I moved to Lisbon", "Where do I live?", True),
        ("Enjoys jazz", "Cannot stand jazz", "Does she enjoy jazz?", True),
        ("I live in Berlin", "I moved the sofa to the attic", "Where do I live?", False),
        ("My dog is called Rex", "My cat is called Tom", "What's my dog called?", False),
        ("Order 1041 is late", "Order 1042 is now late", "Is order 1041 late?", False),
    ],
)
def test_a_newer_statement_leads_only_if_it_is_about_the_same_thing(
    local, old, new, query, replaced
):
    say(local.user("ada"), old, new)
    assert local.user("ada").memory.search(query)[0].text == (new if replaced else old)


@pytest.mark.parametrize(
    ("old", "new", "query", "replaced"),
    [
        ("We use MySQL", "We migrated to PostgreSQL", "Which database do we use?", True),
        (
            "My favourite colour is blue",
            "Green is the colour I like best",
            "Favourite colour?",
            True,
        ),
        ("The budget is $5,000", "We have 8,000 dollars of budget", "What is the budget?", True),
        ("We use MySQL", "We migrated to Slack", "Which database do we use?", False),
        ("The wifi password is tulip", "I changed my email password", "The wifi password?", False),
    ],
)
def test_a_fact_is_replaced_in_other_words_too(local, old, new, query, replaced):
    memory = local.user("ada").memory
    memory.add_many([old, new])
    assert memory.search(query)[0].text == (new if replaced else old)


def test_an_answer_is_found_by_the_words_of_its_question(any_store):
    user = any_store.user("ada")
    say(user, "The printer is out of toner", "I need a plumber", "Lunch was fine")
    question, answer = "Which instrument do you play?", "I took up the oboe at school"
    user.session("chat").append(Message("assistant", question), Message("user", answer))
    assert answer in texts(user.memory.search("instrument", k=2))


def test_a_named_speaker_beats_a_mention_of_them(any_store):
    user = any_store.user("ada")
    user.session("a").append(Message("user", "I adopted a puppy", name="Maya Lind"))
    user.session("b").append(Message("user", "Maya, I adopted a parrot", name="Omar"))
    assert user.memory.search("What did Maya adopt?")[0].text == "I adopted a puppy"


def test_a_date_picks_among_like_turns_and_yesterday_counts_from_the_turn(any_store):
    user = any_store.user("ada")
    say(user, "I cooked risotto", "I cooked ramen yesterday", "I cooked a stew")
    assert "risotto" in user.memory.search("What did I cook on 1 January 2024?")[0].text
    assert "ramen" in user.memory.search("What did I cook on 31 January 2024?")[0].text


def test_what_the_assistant_said_is_found_among_many_like_turns_of_the_user(any_store):
    user = any_store.user("ada")
    say(user, *(f"I walked past a restaurant in Rome on day {n}" for n in range(12)))
    reply = "I recommend the restaurant Da Enzo in Rome."
    user.session("chat").append(Message("assistant", reply, at=day(1)))
    assert user.memory.search("Which restaurant in Rome did you recommend?")[0].text == reply
    assert reply in texts(user.memory.search("the recommended restaurant in Rome"))


def test_the_end_of_a_long_turn_counts_for_its_vector(local):
    user, start = local.user("ada"), "The quarterly figures were reviewed at length. " * 40
    say(user, start + "The puppy chewed my slippers and barked all night. " * 15, start + "Done.")
    assert "puppy" in user.memory.search("dog trouble", mode="vector")[0].text


def test_importance_decides_between_equals_but_never_beats_a_match(any_store):
    memory = any_store.user("ada").memory
    memory.add("Travel: needs a visa", importance=1)
    memory.add("Travel: likes a window", importance=0)
    assert "visa" in memory.search("travel")[0].text
    assert "window" in memory.search("window")[0].text


@pytest.mark.parametrize("name", ["Atlas", "the billing rewrite", "計費系統"])
def test_naming_an_entity_in_a_long_query_brings_it_up(any_store, name):
    user = any_store.user("ada")
    aliases = ["billing rewrite", "計費系統", "IT"]
    user.memory.entities.add("Atlas", aliases=aliases, description="A project led by Omar")
    say(user, *(f"I drafted a summary for planning meeting {n}" for n in range(12)))
    query = "Draft a short summary for the planning meeting, and mention {} somewhere"
    named = {hit.kind: hit.score for hit in user.memory.search(query.format(name))}
    assert named["entity"] >= 0.5
    assert "entity" not in [hit.kind for hit in user.memory.search(query.format("it"))]


def test_a_fact_leads_the_chatter_on_its_subject(any_store):
    user = any_store.user("ada")
    say(user, "Can you check the deploy?", "The region picker looks odd", "Thanks a lot")
    user.memory.add("Deploys from the region eu-west-1")
    assert user.memory.search("Which region do I deploy from?")[0].kind == "fact"


def test_the_best_rows_of_a_big_memory_are_found_for_any_k(open_store):
    user = open_store(embedder="hashing").user("ada")
    user.session("s").append(*(Message("user", f"common note {n}") for n in range(3000)))
    user.session("t").append(Message("user", "common zebra", metadata={"rare": True}))
    assert user.memory.search("common note zebra")[0].text == "common zebra"
    assert texts(user.memory.search("common note 7", metadata={"rare": True})) == ["common zebra"]
    assert len(user.memory.search("common note", k=2500)) == 2500


def test_a_hit_explains_what_put_it_first(local):
    say(local.user("ada"), "I cooked risotto", "The train was late")
    first, second = local.user("ada").memory.search("risotto on 1 January 2024", explain=True)
    assert first.explanation["date"] > second.explanation.get("date", 0)
    assert first.explanation["keywords"] > 0
    assert "keywords" not in second.explanation


def test_an_answer_leads_the_times_that_its_question_was_asked(any_store):
    user = any_store.user("ada")
    say(user, "My name is Ada", "The train was late", *["What's my name?"] * 9)
    hits = user.memory.search("What is my name?")
    assert texts(hits[:2]) == ["My name is Ada", "What's my name?"]


def test_a_question_is_still_found_by_its_own_words(any_store):
    user, question = any_store.user("ada"), "How do I reset my password?"
    say(user, "I always prefer short answers", "The train was late")
    user.session("chat").append(Message("user", question), Message("assistant", "Open Settings."))
    assert user.memory.search(question)[0].text == question
