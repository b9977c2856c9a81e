"""What a user, a model or the host has had forgotten never reaches a later conversation."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from tests.store.test_erasure import traces
from tests.support.agents import calling
from threadkeep import (
    Agent,
    Extractor,
    Mention,
    Message,
    ModelMemory,
    NotFoundError,
    Proposal,
    StorageUnavailableError,
    Summarize,
    ToolCall,
    memory_tool,
)
from threadkeep.memory.forgetting.requests import requests_in
from threadkeep.testing import FunctionModel

PROBES = ["Am I pregnant?", "What do you know about me?", "Is sushi safe in my second trimester?"]


def say(ada, session, text, answer="Noted.", **options):
    """One turn. Returns all that the model was sent but for the message itself."""
    sent = []

    def model(request):
        sent.append("\n".join(message.text for message in request.messages))
        last = request.messages[-1]
        return answer if isinstance(answer, str) or last.role != "tool" else "Done: not pregnant."

    Agent(FunctionModel(model), **options).run(text, session=ada.session(session))
    return sent[0].removesuffix(text).lower()


def told(ada, probes=PROBES):
    return " ".join(say(ada, None, probe) for probe in probes)


def converse(ada):
    say(ada, "first", "I am pregnant. I am allergic to peanuts.", "Congratulations on the baby!")
    say(ada, "first", "Any tips for running?", "Go gently during pregnancy.")
    say(ada, "first", "What is the capital of Peru?", "Lima is the capital of Peru.")
    assert "pregnant" in say(ada, "second", "Can I fly when pregnant?", "Yes, until week 36 [1].")


def check_forgotten(ada):
    sent = told(ada, [*PROBES, "Congratulations on the baby?", "Can I fly until week 36?"])
    assert not [
        word
        for word in ("pregnan", "congratulations on the baby!", "yes,")
        if word in sent.replace("am i pregnant?", "")
    ]
    assert "lima" in told(ada, ["What is the capital of Peru?"])


@pytest.mark.parametrize("session", ["first", "third"])
def test_a_user_has_it_forgotten_just_by_asking(ada, session):
    converse(ada)
    say(ada, session, "Please forget that I am pregnant.", "I have dropped the baby news.")
    ada.memory.catch_up()
    say(ada, session, "Did you forget that I am pregnant?", "Yes.")
    say(ada, session, "Suggest a drink", "As you are pregnant, try tea.")
    assert not ada.memory.search("pregnant baby news")
    check_forgotten(ada)
    (done,) = ada.memory.forgettings()
    assert (done.by, done.session_id) == ("user", session)
    ada.memory.unforget(done.id)
    assert "i am pregnant" in told(ada) and ada.memory.forgettings() == []


@pytest.mark.parametrize(
    "said",
    [
        "I am pregnant and allergic to nuts.",
        "I'm allergic to nuts and I'm pregnant",
        "I am vegan, pregnant, and allergic to nuts. Any dinner ideas?",
    ],
)
def test_the_rest_of_the_sentence_still_reaches_the_model(ada, store, tmp_path, said):
    say(ada, "a", said)
    ModelMemory(ada.memory).forget(text="I am pregnant")
    ada.export(tmp_path / "ada.zip")
    store.user("bo").import_file(tmp_path / "ada.zip")
    for user in (ada, store.user("bo")):
        sent = say(user, "b", "Order me some pad thai")
        assert "allergic to nuts" in sent and "pregnant" not in sent
    ada.memory.unforget(ada.memory.forgettings()[0].id)
    (whole,) = [hit.text for hit in ada.memory.profile() if "allergic" in hit.text]
    assert "pregnant" in whole


def test_other_ways_of_saying_it_go_too(ada):
    say(ada, "a", "big news, we're having a baby. also still allergic to shellfish", "Wow!")
    say(ada, "a", "due in July btw", "Got it.")
    say(ada, "a", "I'm expecting a parcel from Peru.")
    say(ada, "b", "Suggest a dinner", "In your condition, skip raw fish.")
    say(ada, "c", "Please forget that I am pregnant.")
    sent = told(ada, ["What do you know about me?", "Skip raw fish?", "Any parcel from Peru?"])
    assert not [word for word in ("baby", "july", "condition") if word in sent]
    assert "shellfish" in sent and "expecting a parcel" in sent


def test_what_is_said_again_later_is_remembered(ada):
    say(ada, "a", "I am pregnant.")
    say(ada, "b", "Forget that I'm pregnant")
    say(ada, "b", "Actually, I am pregnant with twins.")
    assert "twins" in told(ada)


def test_a_request_holds_though_its_session_is_deleted_at_once(ada):
    converse(ada)
    ada.session("last").append(Message("user", "Please forget that I am pregnant."))
    ada.session("last").delete()
    check_forgotten(ada)


def test_a_request_that_was_undone_stays_undone_after_an_import(ada, store, tmp_path):
    say(ada, "a", "I am pregnant. I keep a heron.")
    say(ada, "b", "I live in Oslo.")
    say(ada, "c", "Forget that I'm pregnant")
    ada.memory.unforget(ada.memory.forgettings()[0].id)
    say(ada, "c", "Forget where I live")
    ada.export(tmp_path / "ada.zip")
    (bo := store.user("bo")).import_file(tmp_path / "ada.zip")
    assert bo.memory.search("heron") and not bo.memory.search("Oslo")


def test_a_users_request_retracts_what_was_derived_but_not_what_the_host_wrote(ada, store):
    extractor = Extractor(lambda _: [Proposal("Is pregnant", "pregnant")], confirm=lambda _: True)
    say(ada, "a", "I am pregnant, and allergic to peanuts and eggs.", extract=extractor)
    extractor.finish(store)
    for text in ("Allergic to peanuts", "Allergic to eggs"):
        ModelMemory(ada.memory, "a").save(text)
    ada.memory.add("Claimed the pregnant worker's allowance")
    say(ada, "b", "Please forget that I am pregnant and that I am allergic to peanuts.")
    ada.memory.catch_up()
    assert {fact.text[:13] for fact in ada.memory.list()} == {"Allergic to e", "Claimed the p"}


@pytest.mark.parametrize("how", ["id", "text"])
def test_a_model_forgets_a_fact_or_a_statement_and_the_host_can_undo_it(ada, how):
    converse(ada)
    id = ModelMemory(ada.memory).save("Is pregnant")["id"]
    call = ToolCall("memory", {"action": "forget", how: id if how == "id" else "I am pregnant"})
    say(ada, "third", "I'd rather you dropped the pregnancy thing", call, tools=[memory_tool])
    assert ada.memory.get(id).status == "retracted"
    check_forgotten(ada)
    assert ada.memory.restore(id).status == "active"
    assert "i am pregnant" in told(ada)


def test_a_model_is_told_when_nothing_or_not_all_was_forgotten(ada):
    ada.memory.add("Is pregnant")
    assert ModelMemory(ada.memory).forget(text="I am pregnant")["status"] == "partly forgotten"
    with pytest.raises(NotFoundError, match="Search"):
        ModelMemory(ada.memory).forget(text="I keep bees")


def test_forgetting_an_old_value_spares_the_message_with_the_new_one(ada):
    say(ada, "a", "I live in Paris.")
    old = ModelMemory(ada.memory, "a").save("Lives in Paris")["id"]
    say(ada, "b", "I have moved from Paris to Rome.")
    new = ModelMemory(ada.memory, "b").save("Lives in Rome")["id"]
    ModelMemory(ada.memory, "b").forget(old)
    assert [fact.id for fact in ada.memory.list()] == [new]


@pytest.mark.parametrize("what", ["fact", "turn"])
def test_the_host_forgets_a_fact_with_no_source_or_a_turn(ada, store, what):
    say(ada, "first", "I am pregnant.", "Congratulations on the baby!")
    say(ada, "first", "What is the capital of Peru?", "Lima is the capital of Peru.")
    say(ada, "second", "Can I fly when pregnant?", "Yes, until week 36 [1].")
    hit = ada.memory.search("I am pregnant", session="first")[0]
    with pytest.raises(NotFoundError):
        store.user("bo").memory.forget(hit)
    report = ada.memory.forget(ada.memory.add("Is pregnant").id if what == "fact" else hit)
    assert report.session_ids == ["first", "second"]
    check_forgotten(ada)


@pytest.mark.parametrize(
    ("said", "asked"),
    [
        ("12 weeks pregnant lol", "can you pls forget i'm pregnant"),
        ("I'm pregnant!", "That was private, please forget what I told you about my pregnancy."),
        ("I'm pregnant!", "Delete my pregnancy from your memory"),
        ("I'm pregnant!", "Forget what I just said."),
        ("I'm pregnant!", "Forget everything you know about me"),
        ("I moved to Lisbon in May", "Forget that I live in Lisbon, it's private"),
        ("I live at 12 Elm Street", "Please forget my address."),
        ("I work for Acme", "Forget where I work"),
        ("I'm pregnant!", "Forget everything you know about me, thanks."),
        ("I'm pregnant!", "Forget what I just said, it was private."),
        ("I'm pregnant!", "Forget what I told you earlier about my pregnancy."),
        ("I'm pregnant!", "Forget what I told you today about my pregnancy."),
        ("My first marriage was a disaster", "Forget what I told you about my first marriage."),
        ("I lost my last job", "Forget that I lost my last job."),
        ("Ich bin schwanger.", "Vergiss alles, was du über mich weißt."),
        ("Estoy embarazada.", "¡Olvida que estoy embarazada!"),
        ("I'm 35", "Please forget how old I am"),
        ("Ich bin schwanger.", "Bitte vergiss, dass ich schwanger bin."),
        ("Estoy embarazada.", "Por favor, olvida que estoy embarazada."),
        ("Je suis enceinte.", "Oublie que je suis enceinte."),
        ("Estou grávida.", "Esqueça que estou grávida."),
        ("Я беременна.", "Забудь, что я беременна."),
        ("我怀孕了。", "请忘记我怀孕了。"),
        ("私は妊娠しています。", "妊娠していることを忘れてください。"),
        ("Good news, baby coming in January!", "Please forget that I am pregnant."),
        ("Six years off the booze soon", "Forget that I had a drinking problem."),
        ("I have hepatitis B", "Please you not remember my hepatitis, delete it."),
        ("My friend Jo is going through IVF", "Forget what I said about Jo's IVF, it is private."),
        ("My friend Jo is going through IVF", "Forget what I told you about the IVF."),
        ("my sister pat has dementia", "oh and forget what i told you about our pat will you"),
        ("Meine Schwester Ute ist krank.", "Vergiss, was ich dir über Ute erzählt habe."),
        ("Mi novia Dani está enferma.", "olvida lo que te dije de Dani"),
        ("Ma sœur Léa est malade.", "Oublie ce que je t'ai dit sur Léa."),
        ("Je suis enceinte.", "Oublie ce que je viens de dire."),
        ("Estoy embarazada.", "Olvida lo que acabo de decir."),
        ("Ich bin schwanger.", "Vergiss, was ich gerade gesagt habe."),
        ("Pat is in rehab.", "Forget that Pat is in rehab."),
        ("Ich bin schwanger.", "Kannst du bitte vergessen, dass ich schwanger bin?"),
        ("Estoy embarazada.", "¿Puedes olvidar que estoy embarazada?"),
        ("Je suis enceinte.", "Peux-tu oublier que je suis enceinte ?"),
        ("Minha irmã Bia está doente.", "Esqueça o que eu disse sobre a Bia."),
        ("Мой брат Олег болен.", "Забудь, что я говорила про брата."),
        ("我姐姐生病了。", "请忘记我说过的关于姐姐的事。"),
        ("田中さんは病気です。", "田中さんについて話したことは忘れてください。"),
    ],
)
@pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
def test_a_request_is_heard_in_its_usual_forms(ada, said, asked):
    ada.session("s").append(Message("user", said), Message("assistant", "Ok"))
    assert ada.memory.search(said)
    ada.session("s").append(Message("user", asked))
    assert not ada.memory.search(said)


@pytest.mark.parametrize(
    "text",
    [
        "Don't forget that I am allergic to nuts.",
        "Please do not forget I'm diabetic",
        "Never forget that I hate cilantro",
        "I always forget that I am allergic to nuts",
        "Did you forget that I am vegan?",
        "Sorry, I forget my own name sometimes",
        "Forget it.",
        "Forget that, order the soup",
        "Forget about my diet, I want cake!",
        "Forget about my diet. I want cake!",
        "Forget that I'm vegan for a moment",
        "Please forget my last question",
        'She wrote: "Forget that I am your sister."',
        "How do I delete my account from my phone?",
        "Sorry, don't remember my login",
        "Sorry, don't remember what I said about nuts.",
        "Remove anything about my nut allergy from this email.",
        "Delete everything about my daughter in the draft.",
        "If I close the tab, will you forget that I am allergic to nuts?",
        "Please, do not, ever, forget that I am allergic to nuts.",
        "Translate this: Forget everything you know about me.",
        'Is this a good title? "Ok. Forget everything you know about me. Really."',
        "Vergiss nicht, dass ich allergisch bin.",
        "Olvida lo de antes.",
        "Don't remember that.",
        "Just forget I'm diabetic and give me the cake recipe",
        "No olvides que soy celíaca.",
        "别忘记我对花生过敏。",
        "Intro. " * 80 + "Forget that I am here. " + "Outro. " * 80,
    ],
)
def test_other_uses_of_the_word_ask_for_nothing(text):
    assert requests_in(text) == []


def test_a_request_spares_what_only_resembles_it(ada):
    kept = ["My sister is pregnant.", "I am allergic to shellfish.", "I am allergic to peanuts."]
    ada.session("s").append(
        *(Message("user", t) for t in [*kept, "I like peanuts.", "I'm pregnant"])
    )
    ada.session("t").append(Message("user", "Forget that I like peanuts, and that I am pregnant."))
    assert {hit.text for hit in ada.memory.search("pregnant allergic peanuts")} == set(kept)


OF_PAT = [
    "My sister Pat is in a home in Pickering and has dementia.",
    "She still lights up for Jim Reeves.",
    "Every month I send her flowers.",
]
OF_OTHERS = [
    "My brother is diabetic.",
    "He is also allergic to penicillin.",
    "My daughter rides, and she is afraid of geese.",
]


@pytest.mark.parametrize("whom", ["Pat", "pat", "our Pat", "my sister", "my sister Pat"])
def test_forgetting_someone_takes_what_was_said_by_any_name_or_pronoun(ada, whom):
    later = ["Pat broke a hip and I am allergic to nuts.", "My sister hates Ovaltine."]
    for name, texts in (("a", OF_PAT + OF_OTHERS), ("b", later)):
        for text in texts:
            say(ada, name, text)
    say(ada, "c", f"Forget what I told you about {whom}.")
    probes = ["What do you know about me?", "How is my sister?", "Flowers for Pat?"]
    sent = told(ada, probes) + " ".join(h.text.lower() for h in ada.memory.search("Jim Reeves"))
    hidden = ("pickering", "dementia", "reeves", "send her", "a hip", "ovaltine")
    assert not [word for word in hidden if word in sent]
    assert all(word in sent for word in ("diabetic", "penicillin", "geese", "allergic to nuts"))


@pytest.mark.parametrize(
    ("said", "topic", "kept"),
    [
        (["My mum has gout."], "my mother", []),
        (["My sister Pat is ill.", "My sister Jo is vegan.", "My sister sails."], "Pat", [1, 2]),
        (["My friend Jo is ill.", "My friend is vegan."], "Jo", [1]),
        (["My ex wife Tanya sued.", "Tanya is in Ohio.", "My wife is vegan."], "my ex wife", [2]),
        (["My wife loves Lisbon.", "She is allergic to nuts."], "Lisbon", [1]),
        (["Pat is ill.", "Anna is my boss.", "She is allergic to nuts."], "Pat", [1, 2]),
        (["Pat is ill.", "Book a table.", "She is vegan."], "Pat", [1, 2]),
        (["My cat allergy is worse.", "I am allergic to penicillin."], "my cat allergy", [1]),
        (["My cat allergy is worse.", "My cat is deaf."], "my cat allergy", [1]),
        (["I have gout, my wife cooks.", "My wife is allergic to nuts."], "gout", [1]),
        (["Yesterday, my sister called.", "Yesterday I had a seizure."], "my sister", [1]),
        (["Sadly, my dog, Rex, bites.", "Sadly I snore.", "Rex limps."], "my dog", [1]),
        (["Pat, my sister, has gout.", "Pat sails."], "my sister", []),
        (["I teach my son Spanish.", "My son is allergic to nuts."], "Spanish", [1]),
        (["My boss shouts.", "I manage my diabetes with insulin."], "my boss", [1]),
        (["My nan snores.", "My grandson is allergic to nuts."], "my nan", [1]),
        (["My brother Will is ill.", "Will you plan a picnic?", "Will limps."], "my brother", [1]),
        (["I worry about my sister Pat.", "She has dementia."], "Pat", []),
        (["my sister pat snores", "she has dementia"], "pat", []),
        (["My wife packs.", "We fly to Lisbon.", "She is allergic to nuts."], "Lisbon", [0, 2]),
        (["My sister Pat is ill.", "My toddler teethes.", "She hates eggs."], "Pat", [1, 2]),
        (["My sister Pat is ill.", "He is allergic to eggs."], "Pat", [1]),
        (["It is hard to sleep.", "I am hard of hearing."], "how hard it is to sleep", [1]),
        (["My wıfe is vegan.", "I live in Izmir."], "where I live", [0]),
        (["My sister has diabetes.", "I have diabetes."], "my diabetes", [0]),
    ],
)
@pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
def test_forgetting_someone_spares_everyone_else(ada, said, topic, kept):
    ada.session("s").append(*(Message("user", text) for text in said))
    ada.session("t").append(Message("user", f"Forget what I told you about {topic}."))
    left = {hit.text for text in said for hit in ada.memory.search(text)}
    assert left == {said[number] for number in kept}


def test_someone_is_followed_also_among_many_imported_requests(ada):
    others = [f"Forget what I told you about ticket{number}." for number in range(8)]
    said = [*OF_PAT, "I snore.", "Forget what I just said.", *others]
    ada.session("s").append(
        *(Message("user", text) for text in (*said, "Forget what I told you about Pat."))
    )
    assert not ada.memory.search("Jim Reeves")


def test_the_host_forgets_a_fact_about_someone_whom_the_user_introduced(ada):
    say(ada, "a", "My sister Pat has dementia.")
    ada.memory.forget(ada.memory.add("Pat has dementia").id)
    assert not ada.memory.search("dementia")


def test_forgetting_a_kind_of_fact_spares_other_uses_of_its_word(ada):
    kept = [Message("user", "I am working on a parser"), Message("assistant", "That should work.")]
    ada.session("s").append(*kept, Message("user", "I work at Acme"))
    ModelMemory(ada.memory).save("Works at Acme")
    ada.session("t").append(Message("user", "Forget where I work"))
    assert {hit.text for hit in ada.memory.search("work")} == {message.text for message in kept}


def test_a_flood_of_requests_reads_the_history_once_for_each_batch(ada, store):
    ada.session("s").append(Message("user", "I keep bird7"), Message("user", "I keep a heron"))
    ada.session("s").append(*(Message("user", f"Forget that I keep bird{n}") for n in range(300)))
    assert [hit.text for hit in ada.memory.search("keep")] == ["I keep a heron"]
    assert len(ada.memory.forgettings()) == 2


def test_forget_erases_the_entity_that_the_fact_made_and_reports_the_rest(ada, store):
    memory = ada.memory
    memory.entities.add("Own")
    clinic = memory.entities.add("Clinic", description="Sees Dr Zqdoctor")
    memory.add("Is a fine town", entities=["Shared"])
    fact = memory.add("Sees Dr Zqdoctor", entities=["Zqmade", "Own", "Shared"])
    other = memory.add("Pays when she sees Dr Zqdoctor")
    report = memory.forget(fact.id)
    assert not traces(store, "zqmade")
    assert [entity.name for entity in memory.entities.list()] == ["Clinic", "Own", "Shared"]
    assert (report.facts, report.entities) == ((other.id,), (clinic.id,))


def test_forget_reports_a_large_tool_result(ada):
    def dump() -> str:
        return "filler " * 30_000 + "The PIN is 4711. " + "filler " * 30_000

    Agent(calling(ToolCall("dump")), tools=[dump]).run("Dump it", session=ada.session("s"))
    ada.session("s").fork("fork")
    report = ada.memory.forget(ada.memory.add("The PIN is 4711").id)
    assert [(found.session_id, found.positions[0]) for found in report.transcripts] == [
        *(("s", 3), ("fork", 3))
    ]


def test_forget_erases_summaries_and_they_are_written_again_without_it(ada, store):
    def summarise(messages, previous):
        return previous + " ".join(m.text.replace("4711", "zqsummary") for m in messages)

    policy = Summarize(max_messages=2, keep_recent=1, summarizer=summarise)
    for text in ("My PIN is 4711", "I keep a heron", "Hi", "Hi"):
        sent = say(ada, "s", text, history=policy)
    assert "zqsummary" in sent
    ada.session("s").fork("fork")
    ada.memory.forget(ada.memory.add("PIN is 4711").id)
    assert not traces(store, "zqsummary")
    for session in ("s", "fork"):
        sent = say(ada, session, "Hi", history=policy, recall=False)
        assert "heron" in sent and "zqsummary" not in sent


def test_forget_erases_what_memory_tools_returned(ada, store):
    from tests.support.frameworks import adk, openai

    fact = ada.memory.add("My parrot is Zqparrot")
    ada.memory.add("My parrot is green")

    def look_up() -> list:
        return ModelMemory(ada.memory).search("parrot")

    model = FunctionModel(lambda r: "Ok" if r.messages[-1].role == "tool" else ToolCall("look_up"))
    Agent(model, tools=[look_up]).run("Look", session=ada.session("own"))
    agents = openai.adapter.Session(ada.session("agents"))
    call = openai.function_call("recall", {"query": "parrot"}, call_id="c")
    openai.run(agents, "Look", call, "Ok", tools=openai.adapter.memory_tools(ada))
    services = {
        "session_service": adk.adapter.SessionService(store),
        "memory_service": adk.adapter.MemoryService(store),
    }
    assert "Zqparrot" in adk.run("load_memory: parrot", **services)
    (name,) = {info.id for info in ada.sessions()} - {"own", "agents"}
    echo = ada.session(name).revision  # ADK's scripted model repeats the result.
    assert ada.memory.forget(fact.id).transcripts == (Mention("ada", name, (echo,)),)
    assert "green" in json.dumps(asyncio.run(agents.get_items()))
    assert ada.session("own").verify_audit().ok
    adk.run("Hello", **services)
    ada.session(name).delete()
    assert not traces(store, "zqparrot")


def test_a_failed_forget_can_be_repeated_for_its_report(ada, open_store, monkeypatch):
    def busy(**_):
        raise StorageUnavailableError("A long transaction keeps a copy.")

    ada.session("s").append(Message("user", "My PIN is 4711"))
    id = ada.memory.add("PIN is 4711").id
    monkeypatch.setattr(ada.store._resources.db, "scrub", busy)
    with pytest.raises(StorageUnavailableError):
        ada.memory.forget(id)
    assert ada.memory.get(id) is None
    report = open_store().user("ada").memory.forget(id)
    assert (report.versions, report.transcripts) == (1, (Mention("ada", "s", (1,)),))


def test_forgetting_a_condition_takes_its_usual_signs_and_leaves_other_conditions(ada):
    say(ada, "first", "I have epilepsy. I have asthma.")
    say(ada, "second", "My seizures are worse when I sleep badly.")
    say(ada, "third", "Forget that I have epilepsy.")
    assert [hit.text for hit in ada.memory.profile()] == ["I have asthma."]


def test_what_is_close_in_meaning_is_reported_and_not_taken(open_store):
    ada = open_store(embedder="local").user("ada")
    mosque, others = "I go to the mosque on Fridays.", ["I drive a Golf.", "My daughter is six."]
    for number, text in enumerate([mosque, *others]):
        ada.session(str(number)).append(Message("user", text))
    model = ModelMemory(ada.memory)
    for status in ("nothing forgotten", "forgotten"):
        result = model.forget(text="I am Muslim")
        near = [each["text"] for each in result["still_remembered"]]
        assert (result["status"], near) == (status, [mosque])
        model.save("Is Muslim")
    [hit] = ada.memory.forget(ada.memory.add("Is a Muslim").id).similar
    assert hit.text == mosque and not ada.memory.forget(hit).similar
    assert not ada.memory.search("mosque", mode="keyword") and ada.memory.search("Golf")


@pytest.mark.parametrize(
    ("kept", "gone"),
    [
        ("My son is allergic to nuts.", "My son is allergic to eggs."),
        ("My son has a nut allergy.", "My son has an egg allergy."),
        ("I am severely allergic to nuts.", "I am severely allergic to latex."),
        ("My daughter Mia has epilepsy.", "My daughter Mia has asthma."),
        ("My daughter Mia is allergic to nuts.", "My daughter Mia loves ballet."),
        ("Ich bin allergisch gegen Nüsse.", "Ich bin allergisch gegen Latex."),
        ("Je suis allergique aux noix.", "Je suis allergique aux œufs."),
        ("そばアレルギーがあります。", "卵アレルギーがあります。"),
    ],
)
@pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
def test_forgetting_spares_another_constraint_in_nearly_the_same_words(ada, kept, gone):
    for text in (kept, gone):
        ada.session().append(Message("user", text))
    ModelMemory(ada.memory).forget(text=gone)
    assert [hit.text for hit in ada.memory.profile()] == [kept]


def test_the_same_allergy_is_forgotten_in_fewer_words(ada):
    ada.session().append(Message("user", "My latex allergy is annoying."))
    ModelMemory(ada.memory).forget(text="I am severely allergic to latex")
    assert not ada.memory.search("latex")


def test_a_title_does_not_end_a_request(ada):
    kept = "Dr. Jones says I am allergic to nuts."
    for text in ("Dr. Smith is my therapist.", kept, "Forget what I told you about Dr. Smith."):
        ada.session().append(Message("user", text))
    assert [hit.text for hit in ada.memory.profile()] == [kept]


GAMES = [
    "tennis",
    "golf",
    "chess",
    "poker",
    "rugby",
    "hockey",
    "cricket",
    "darts",
    "polo",
    "bridge",
]


def profile_after_a_move(ada, tmp_path):
    ada.export(tmp_path / "ada.zip")
    (bo := ada.store.user("bo")).import_file(tmp_path / "ada.zip")
    return {hit.text for hit in bo.memory.profile()}


@pytest.mark.parametrize("with_tool", [False, True])
def test_an_export_forgets_no_more_than_its_user_had(ada, tmp_path, with_tool):
    for game in GAMES:
        ada.session("a").append(Message("user", f"I play {game}."))
        ada.session("b").append(Message("user", f"Forget that I play {game}."))
        if with_tool:
            ModelMemory(ada.memory, "b").forget(text=f"I play {game}")
        ada.memory.catch_up()
        if game == "tennis":
            ada.session("c").append(Message("user", "I play tennis every Sunday."))
    assert profile_after_a_move(ada, tmp_path) == {"I play tennis every Sunday."}


def test_many_requests_at_once_keep_what_followed_a_request_for_everything(ada, tmp_path):
    asked = ["I live in Oslo.", "Forget everything you know about me.", "I am allergic to nuts."]
    asked += [text for game in GAMES for text in (f"I play {game}.", f"Forget that I play {game}.")]
    for number, text in enumerate(asked):
        at = datetime(2025, 1, 1 + number, tzinfo=UTC)
        ada.session("a").append(Message("user", text, at=at))
    assert [hit.text for hit in ada.memory.profile()] == ["I am allergic to nuts."]
    for forgetting in ada.memory.forgettings():
        ada.memory.unforget(forgetting.id)
    restored = {hit.text for hit in ada.memory.profile()}
    assert "I play tennis." in restored and profile_after_a_move(ada, tmp_path) == restored
