import time
import timeit
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadkeep import Message, Store
from threadkeep.memory.statements.finder import find_statements
from threadkeep.search.periods import named_period
from threadkeep.values import from_micros, to_micros

FILLER = "The warehouse migration slipped by two weeks. Finance wants the forecast redone. " * 40


def profile_after(*said):
    """Messages alternate between the assistant and the user, whose message is the last."""
    roles = ["assistant", "user"] * len(said)
    with Store(":memory:", embedder=None) as store:
        user = store.user("ada")
        user.session().append(*map(Message, roles[-len(said) :], said))
        return [" ".join(h.text for h in (*hit.neighbours, hit)) for hit in user.memory.profile()]


@pytest.mark.parametrize(
    "said",
    [
        "I am allergic to latex.",
        "can't do stairs, bad hip",
        "From now on, answer in bullet points.",
        "Big news: we moved to Bergen.",
        "The vet said our dog can't have lamb.",
        "Ich bin allergisch gegen Sellerie.",
        "Soy alérgico a las nueces.",
        "Je suis allergique au sésame.",
        "Tenho alergia a amendoim.",
        "У меня аллергия на мёд.",
        "我对海鲜过敏。",
        "卵アレルギーがあります。",
        "Wir wohnen in Bremen.",
        "Vivo en Quito.",
        "J'habite à Lille.",
        "Moro em Salvador.",
        "Я живу в Омске.",
        "我住在南京。",
        "札幌に住んでいます。",
        "我对青霉素过敏，有什么替代药？",
        "你好，我不吃肉，有什么推荐吗？",
        "Sou vegano, o que você recomenda?",
    ],
)
def test_a_lasting_statement_enters_the_profile(said):
    assert profile_after(said) == [said]


@pytest.mark.parametrize(
    "said",
    [
        "Thanks, I'll try that!",
        "What are the symptoms of asthma?",
        "Where do I live?",
        "Write a poem about the sea.",
        "Vielen Dank, das hilft mir.",
        "Proofread this: I am allergic to latex. I live in Oslo.",
        "Make this snappier for the flyer: I am a baker and I live in Oslo.",
        'Guess the object. "I am ninety years old. I live in a barn with my cats."',
        "Translate this\n\nI am allergic to latex.",
        "What does this do?\n```\n# I am allergic to latex\n```",
        "> I am allergic to latex.\nIs that common?",
        'Why would he write "I am allergic to latex. I live in Oslo."?',
        "Who is right?\nBob: I am allergic to latex.\nEve: I live in Oslo.",
        "Dear Sir,\nI am allergic to latex.",
        "Let's say I'm allergic to latex.",
        "Suppose I am allergic to latex.",
        "Suppose I am vegan and I am allergic to latex.",
        "I would live in Oslo and be vegan if I won the lottery.",
        "Summarise this note: I am allergic to latex.",
        "If I were diabetic, I would avoid cake.",
        "Pretend you are Mr Darcy. I am Elizabeth and I live at Longbourn.",
        "Let's role-play. I am a knight and I live in a castle.",
        "lets play dnd. I am allergic to elves and I live in the Iron Hills.",
        "Roleplay time. I am a knight and I live in a castle.",
        "Ok, pretend I'm a guest. I am allergic to latex.",
        "You be the waiter, I'll play the guest. I am allergic to latex.",
        "Let's do some roleplaying. I am allergic to silver.",
        "Can you roleplay a nurse? I am allergic to latex.",
        "I want you to pretend to be Dracula. I am allergic to garlic.",
        "Let's do a roleplay. I am allergic to silver.",
        "Lass uns ein Rollenspiel machen. Ich bin allergisch gegen Silber.",
        "Hagamos un juego de rol. Soy alérgico a la plata.",
        "Faisons un jeu de rôle. Je suis allergique au fer.",
        "Давай сыграем в ролевую игру. У меня аллергия на серебро.",
        "我们来角色扮演吧。我对银过敏。",
        "ロールプレイをしましょう。銀アレルギーがあります。",
        "糖尿病很常见，原因是什么？",
        "如果我对花生过敏，会有什么症状？",
        "Wenn ich Diabetes hätte, was dürfte ich essen?",
        "My character is allergic to latex.",
        "if i won the lottery id live in a villa in madeira",
        "im reading this out its from a leaflet i am diabetic and this tea changed my life",
    ],
)
def test_what_is_not_the_user_telling_of_themselves_stays_out(said):
    assert profile_after(said) == []


@pytest.mark.parametrize(
    "said",
    [
        "I always use the password tulip.",
        "My API key is sk-proj-a1B2c3D4e5F6g7H8.",
        "I use ghp_a1B2c3D4e5F6g7H8i9J0 for everything.",
        "We always connect with postgres://ada:tulip@db/main.",
        "I always pay with 4111 1111 1111 1111.",
        "My door code is 4417.",
        "At my house the alarm is 4417.",
        "I always use hunter2 as my pw.",
        "My wifi is Casa and the pass is tulipgarden, I always use it.",
        "My passport number is X1234567.",
        "My mother's maiden name is Tulip.",
        "My first pet is Tulip, that's my security answer.",
        "Meine Sicherheitsantwort ist immer Tulpe.",
        "My 2FA backup codes are 8812-9921 and 7710-2231.",
        "My door codes are 4417 and 9921.",
        "I unlock my phone with 880214.",
        "I always sign in with hunter2.",
        "I get into the garage with 5521.",
        "I keep my safe on 12-34-56.",
        "For the router I use admin and admin123.",
        "My 1Password master is GiraffeBanana.",
        "I set my bike lock to 7781.",
        "My online banking memorable word is lighthouse.",
        "Mein Türcode ist 4417, ich wohne in Bremen.",
        "Vivo en Quito y el código de mi puerta es 4417.",
        "J'habite à Lille, mon digicode est 4417B.",
        "Moro em Salvador e o código da porta é 4417.",
        "Я живу в Омске, код от двери 4417.",
        "我住在南京，门禁码是4417。",
        "Mein Passwort ist immer Tulpe.",
        "I have a new password. It's always tulip.",
    ],
)
def test_a_secret_never_enters_the_profile(said):
    assert profile_after(f"I am vegan. {said}") == ["I am vegan."]


def test_neither_does_the_answer_to_a_question_about_a_secret():
    assert profile_after("What is your password?", "I love Tulips4Ever") == []


def test_a_statement_is_found_at_any_depth():
    aside = "By the way, my daughter is allergic to cashews."
    assert aside in profile_after(f"{FILLER}{aside} {FILLER}")[0]


def test_the_lines_of_a_pasted_document_are_no_statements():
    assert profile_after(f"{FILLER}Severe peanut allergy. Lives in Oslo. I am vegan.") == [
        "I am vegan."
    ]


def test_the_user_speaks_again_after_pasted_text():
    said = "Proofread this: I live in Oslo.\nBy the way, I am dyslexic."
    assert profile_after(said) == ["By the way, I am dyslexic."]


def test_asking_for_an_adviser_is_no_role_play():
    assert profile_after("Pretend you are my coach. I have asthma.") == ["I have asthma."]


@pytest.mark.parametrize(
    "said",
    [
        "I roll it tightly, it's my character.",
        "You're right, I'll play tennis later.",
        "We play dnd on Fridays.",
        "My brother is our dungeon master.",
        "Can you recommend a roleplaying game?",
        "At work I pretend I am fine.",
        "My kids pretend to be pirates.",
        "I don't pretend to be healthy.",
        "Don't pretend you are human.",
        "Let's pretend that never happened.",
        "Pretend I know nothing about cooking.",
        "Pretend I'm five and explain taxes.",
        "I had to do a roleplay at work.",
        "Roleplay games are fun.",
        "Can we plan snacks for when we play dnd?",
        "Gestern gab es ein Rollenspiel in der Schule.",
        "Mi perro finge que está dormido.",
        "Mon fils adore ce jeu de rôle.",
        "Мой сын любит ролевые игры.",
        "我儿子喜欢假装睡觉。",
        "娘はごっこ遊びが好きです。",
        "The training had a role-play in it.",
    ],
)
def test_talk_of_playing_silences_nothing(said):
    allergy = "My son is allergic to walnuts."
    assert any(allergy in text for text in profile_after(f"{said} {allergy}"))
    assert any(allergy in text for text in profile_after(said, "I see.", allergy))


@pytest.mark.parametrize(
    "said",
    [
        "Like I said: {}.",
        "Long story short: {}.",
        "EDIT: {}.",
        "Quick message: {}.",
        "Please note the following: {}.",
        "Keep the following in mind: {}.",
        "Write this down: {}.",
        "Add this to my profile: {}.",
        "My allergist said: {}.",
        "That is not correct.\n\n{}.",
        "Thanks for that message.\n\n{}.",
        "Write an email to the restaurant.\n\n{}.",
        "From now on,\n{}.",
        "Good morning.\nHi there,\n{}.",
        "Dear assistant,\n{}.",
        "Goal: lose weight\nNote: {}.",
        "Breakfast: oats\n{}.\nLunch: salad",
        "Height: 170\nAllergies: peanuts\nTown: Oslo",
        "{}, so what if I use almonds?",
        "{} and I wish I wasn't.",
        "I wish I could eat satay but {}.",
    ],
)
def test_what_only_looks_pasted_or_supposed_silences_nothing(said):
    assert any("peanuts" in text for text in profile_after(said.format("I am allergic to peanuts")))


@pytest.mark.parametrize(
    "said",
    [
        "Let's say 7pm, and I am allergic to peanuts.",
        "What if we went for Thai, given that I am allergic to peanuts?",
        "Draft a message to the caterer: I am allergic to peanuts.",
        "Pretend you're Gordon Ramsay and plan my dinner. I am allergic to peanuts.",
        "I pass out from peanuts since 2019, I am allergic.",
    ],
)
def test_a_constraint_is_meant_beside_words_that_often_are_not(said):
    assert any("peanuts" in text for text in profile_after(said))


def test_a_supposition_may_be_taken_back():
    assert profile_after("Not hypothetical, I have epilepsy.") != []


def test_a_role_play_lasts_until_it_is_ended():
    play = ("Let's role-play!", "Who goes there?", "I am allergic to dragons.", "Alas!")
    assert "I am vegan." in profile_after(*play, "Out of character now. I am vegan.")[0]
    assert not any("dragons" in text for text in profile_after(*play, "I am vegan."))


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (["Where do you live?", "Lisbon, since last week."], "Where do you live? Lisbon"),
        (["I have a niece. Her birthday is in May."], "I have a niece. Her birthday"),
        (["I have a niece.", "Nice.", "She is allergic to eggs."], "I have a niece. She is"),
        (
            ["My niece is Ida.", "Nice.", "shes six", "Aw.", "shes allergic to eggs"],
            "My niece is Ida. shes allergic",
        ),
        (["My allergies:\n- peanuts\n- shellfish"], "My allergies:\n- peanuts\n- shellfish"),
    ],
)
def test_a_statement_keeps_what_it_leans_on(said, expected):
    assert any(text.startswith(expected) for text in profile_after(*said))


@given(
    st.lists(
        st.sampled_from([*"I am vegan.?!\n\"'`>:-。我 ", "btw ", "She ", "```"]) | st.characters()
    ).map("".join)
)
def test_statements_are_spans_in_order_whatever_the_text(text):
    message, end = Message("user", text), 0
    for statement in find_statements(message):
        assert end <= statement.start < statement.end <= len(message.text)
        end = statement.end


@pytest.mark.parametrize("piece", ["<a>", '"', "“", "a", "I am. ", "A: b\n", "1 ", "'a ", ":\n- "])
def test_finding_takes_no_more_than_linear_time(piece):
    def seconds(count):
        # The best of three, on this thread alone, with the collector off.
        message = Message("user", piece * (count // len(piece)))
        return min(timeit.repeat(lambda: find_statements(message), "pass", time.thread_time, 3, 1))

    assert seconds(8_000) < 24 * seconds(1_000) + 0.05


@pytest.mark.parametrize(
    ("text", "first", "days"),
    [
        ("August twenty-fifth", "2024-08-25", 1),
        ("from December seventeenth through January first", "2024-12-17", 16),
        ("between May 3rd and May 9th", "2025-05-03", 7),
        ("May 3-7", "2025-05-03", 5),
        ("over the last 3 days", "2025-06-08", 4),
        ("since April", "2025-04-01", 72),
        ("last weekend", "2025-06-07", 2),
        ("on Monday", "2025-06-09", 1),
        ("the day before yesterday", "2025-06-09", 1),
        ("14.03.2024", "2024-03-14", 1),
        ("letzte Woche", "2025-06-02", 7),
        ("我们昨天聊了什么", "2025-06-10", 1),
        ("in May of last year", "2024-05-01", 31),
        ("in March last year", "2024-03-01", 31),
        ("on May 3rd last year", "2024-05-03", 1),
        ("on 3 August next year", "2026-08-03", 1),
        ("this past week", "2025-06-04", 8),
        ("esta mañana", "2025-06-11", 1),
        ("pasado mañana", "2025-06-13", 1),
        ("mañana por la mañana", "2025-06-12", 1),
        ("el lunes por la mañana", None, 0),
        ("aujourd’hui", "2025-06-11", 1),
        ("après-demain", "2025-06-13", 1),
        ("depois de amanhã", "2025-06-13", 1),
        ("in der letzten Woche", "2025-06-02", 7),
        ("over last two weeks", "2025-05-28", 15),
        ("fifteen days ago", "2025-05-27", 1),
        ("twenty-one days ago", "2025-05-21", 1),
        ("last Tue", "2025-06-10", 1),
        ("what did we talk about Monday?", "2025-06-09", 1),
        ("from Monday to Tuesday", "2025-06-09", 2),
        ("from Monday to Thursday", "2025-06-02", 4),
        ("in Jan", "2025-01-01", 31),
        ("what did I ask on the 3rd?", "2025-06-03", 1),
        ("on the 20th", "2025-05-20", 1),
        ("上上周", "2025-05-25", 7),
        ("on the 3rd floor", None, 0),
        ("in Jan's office", None, 0),
        ("version 1.2.2024", None, 0),
        ("will it last two weeks", None, 0),
        ("in 2048 tokens", None, 0),
        ("in 2000 words", None, 0),
        ("march 3 miles", None, 0),
        ("I read it in two days", None, 0),
    ],
)
def test_periods_are_read_in_their_usual_spellings(text, first, days):
    period = named_period(text, to_micros(datetime(2025, 6, 11, 15, tzinfo=UTC)))
    start, end = (from_micros(period.start), from_micros(period.end)) if period else (None, None)
    assert ((str(start.date()), (end - start).days) if period else (None, 0)) == (first, days)
