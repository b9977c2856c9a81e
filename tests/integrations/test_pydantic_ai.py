import asyncio
import random
from asyncio import run
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from threadkeep import InvalidInputError, Store


def test_the_agent_sends_what_it_would_with_the_in_memory_store(pydantic_ai, open_store):
    def converse(restart):
        return [
            run(pydantic_ai.run(restart(), "Weather?", system_prompt="Be brief.")),
            run(pydantic_ai.run(restart(), "Sure?", stream=True)),
            run(pydantic_ai.run(restart(), "Thanks.")),
            run(restart().load("c")).usage,
        ]

    theirs = pydantic_ai.InMemoryConversationStore()
    ours = converse(lambda: pydantic_ai.adapter.ConversationStore(open_store(), user="ada"))
    assert ours == converse(lambda: theirs)
    assert [(m.role, m.text) for m in open_store().user("ada").session("c").messages()][:4] == [
        ("user", "Weather?"),
        ("assistant", ""),
        ("tool", "Sunny in Oslo"),
        ("assistant", "Saw 3"),
    ]
    assert run(pydantic_ai.adapter.ConversationStore(open_store(), user="bob").load("c")) is None


@pytest.mark.parametrize("seed", range(3))
def test_random_operations_match_the_in_memory_store(pydantic_ai, store, seed):
    m, at = pydantic_ai.messages, {"timestamp": datetime(2020, 1, 1, tzinfo=UTC)}
    image = m.BinaryImage(b"\xff\x00", media_type="image/png")
    samples = [
        m.ModelRequest([m.SystemPromptPart("system", **at)], instructions="Be brief."),
        m.ModelRequest([m.UserPromptPart(["look \0", image, ""], **at)], metadata={"k": 1}),
        m.ModelRequest([m.ToolReturnPart("f", {"a": None}, "c", **at), m.UserPromptPart("", **at)]),
        m.ModelRequest([m.ToolReturnPart("f", None, "c", **at), m.SystemPromptPart("x", **at)]),
        m.ModelResponse([m.ThinkingPart("hm", signature="s"), m.TextPart("é")], **at),
        m.ModelResponse([m.ToolCallPart("f", args, "c") for args in (None, "{ }", {"a": 1})], **at),
    ]

    async def use(conversations):
        rng, results = random.Random(seed), []

        async def save(id, scope):
            loaded = await conversations.load(id, limit=rng.choice([None, 2]))
            held = loaded or pydantic_ai.Conversation(conversation_id=id)
            held.messages += rng.sample(samples, rng.randrange(3))
            return [entry.message for entry in await conversations.save(held, scope=scope)]

        async def branch(id, scope):
            record = await conversations.read_record(id)
            point = {"at": rng.randrange(4)}
            if record and record.branches and rng.random() < 0.5:
                point = {"from_entry": rng.choice(record.branches)}
            revision = record.revision if record and rng.random() < 0.9 else "stale"
            return (await conversations.branch(id, expected_revision=revision, **point)).messages

        async def fork(id, scope):
            options = {"at": rng.choice([None, 0, 2]), "new_conversation_id": rng.choice("abcd")}
            return (
                await conversations.fork(id, scope=scope, source_scope=None, **options)
            ).messages

        async def update(id, scope):
            options = rng.choice([{"metadata": {"k": [1]}}, {"title": "T", "expected_title": None}])
            record = await conversations.update(id, scope=scope, **options)
            return record.title, record.metadata

        async def load(id, scope):
            entries = await conversations.load_entries(id, limit=rng.choice([None, 0, 3])) or []
            assert [e.parent_id for e in entries[1:]] == [e.id for e in entries[:-1]]
            assert [await conversations.read_entry(e.id) for e in entries[:1]] == entries[:1]
            return [(entry.parent_id is None, entry.message) for entry in entries]

        async def listing(id, scope):
            records = await conversations.list_conversations(scope=scope, limit=3)
            return [(r.conversation_id, r.title, r.forked_from, len(r.branches)) for r in records]

        async def delete(id, scope):
            await conversations.delete(id, scope=scope)

        for _ in range(150):
            action = rng.choice([save, load] * 4 + [branch, fork] * 2 + [update, listing, delete])
            try:
                results.append(await action(rng.choice("abcd"), rng.choice([None, None, "x", ""])))
            except pydantic_ai.ConversationConflict.__base__ as error:
                results.append(type(error))
        return results

    ours = run(use(pydantic_ai.adapter.ConversationStore(store, user="ada")))
    assert ours == run(use(pydantic_ai.InMemoryConversationStore()))


def test_one_of_two_simultaneous_saves_wins(pydantic_ai, store):
    conversations, m = pydantic_ai.adapter.ConversationStore(store, user=None), pydantic_ai.messages

    async def race():
        await pydantic_ai.run(conversations, "Hello")
        copies = [await conversations.load("c") for _ in range(4)]
        for copy in copies:
            copy.messages.append(m.ModelRequest.user_text_prompt("Mine"))
        return await asyncio.gather(*map(conversations.save, copies), return_exceptions=True)

    lost = [isinstance(result, pydantic_ai.ConversationConflict) for result in run(race())]
    assert (sum(lost), store.session("c").revision) == (3, 3)


def test_a_store_must_say_whose_it_is_and_nobodys_conversation_can_be_moved(pydantic_ai, store):
    make = pydantic_ai.adapter.ConversationStore
    with pytest.raises(TypeError, match="'user'"):
        make(store)
    old, new = make(store, user=None), make(store, user="ada")
    run(pydantic_ai.run(old, "Hello"))
    loaded = run(old.load("c"))
    run(new.save(type(loaded)(conversation_id="c", messages=loaded.messages)))
    run(old.delete("c"))
    assert run(new.load("c")).messages == loaded.messages and not store.session("c").info()
    assert store.user("ada").erase() and run(new.load("c")) is None


def test_forks_share_text_and_deleting_the_last_erases_it(pydantic_ai, sqlite_url, copies):
    def after(action):
        with Store(sqlite_url, embedder=None) as store:
            run(action(pydantic_ai.adapter.ConversationStore(store, user=None)))
        return copies("the-question")

    assert after(lambda held: pydantic_ai.run(held, "the-question")) == 1
    assert after(lambda held: held.fork("c", new_conversation_id="fork")) == 1
    assert after(lambda held: held.delete("c")) == 1
    assert after(lambda held: held.delete("fork")) == 0


def test_recall_reaches_the_model_but_never_the_history(pydantic_ai, store):
    ada = store.user("ada")
    fact = ada.memory.add("Ada's parrot is called Kiwi")
    store.user("bob").memory.add("Bob's parrot is called Mango")
    store.knowledge.add_text("Exports time out after 60 seconds.", id="limits")
    conversations = pydantic_ai.adapter.ConversationStore(store, user="ada")
    capability = pydantic_ai.adapter.RecallCapability(store, user="ada")

    def sent(text, **options):
        return run(pydantic_ai.run(conversations, text, capabilities=[capability], **options))[-1]

    first = sent("What is my parrot called?")
    assert "Kiwi" in first[0] and "Mango" not in first[0] and len(first) == 2
    second = sent("When do exports time out?", stream=True)
    assert second[:2] == first and "60 seconds" in second[3] and "Kiwi" not in second[3]
    assert sent("Weather?")[:7] == [*second, "Saw 3", "Weather?"]
    assert "Kiwi" not in repr(ada.session("c").messages())
    ada.memory.forget(fact.id)
    assert "Kiwi" not in repr(sent("Thanks."))


def test_recall_follows_the_runs_user(pydantic_ai, store):
    store.user("ada").memory.add("Ada's parrot is called Kiwi")

    def echo(sent, info):
        return pydantic_ai.messages.ModelResponse([pydantic_ai.messages.TextPart(repr(sent))])

    capabilities = [pydantic_ai.adapter.RecallCapability(store)]
    agent = pydantic_ai.Agent(pydantic_ai.FunctionModel(echo), capabilities=capabilities)
    replies = [
        run(agent.run("What is my parrot called?", user_id=user)) for user in ("ada", "bob", None)
    ]
    assert ["Kiwi" in reply.output for reply in replies] == [True, False, False]
    capabilities = [pydantic_ai.adapter.RecallCapability(store, user="ada")]
    adas = pydantic_ai.Agent(pydantic_ai.FunctionModel(echo), capabilities=capabilities)
    with pytest.raises(InvalidInputError, match="for the user 'ada'"):
        run(adas.run("What is my parrot called?", user_id="bob"))


def test_a_prompt_given_as_text_content_recalls_and_is_searchable(pydantic_ai, store):
    ada, messages = store.user("ada"), pydantic_ai.messages
    ada.memory.add("Ada's parrot is called Kiwi")
    prompt = [messages.TextContent("What is my parrot called?", metadata={"from": "web"}), "Thanks"]

    def model(sent, info):
        return messages.ModelResponse([messages.TextPart(str("Kiwi" in repr(sent)))])

    capabilities = [pydantic_ai.adapter.RecallCapability(store, user="ada")]
    agent = pydantic_ai.Agent(pydantic_ai.FunctionModel(model), capabilities=capabilities)
    conversations = pydantic_ai.adapter.ConversationStore(store, user="ada")
    run(conversations.save(run(agent.run(prompt, conversation_id="c"))))
    said = [message.text for message in ada.session("c").messages()]
    assert said == ["What is my parrot called?\nThanks", "True"]
    assert run(conversations.load("c")).messages[0].parts[0].content == prompt


@pytest.mark.parametrize("one_by_one", [False, True])
def test_what_a_tool_adds_for_the_model_is_not_the_users_words(pydantic_ai, store, one_by_one):
    from pydantic_ai.models.test import TestModel

    def read_mail():
        return pydantic_ai.messages.ToolReturn("One mail", content="I am allergic to cats.")

    agent = pydantic_ai.Agent(TestModel(), tools=[read_mail])
    messages = run(agent.run("I am vegan.", conversation_id="c")).all_messages()
    conversations = pydantic_ai.adapter.ConversationStore(store, user="ada")
    held = pydantic_ai.Conversation(conversation_id="c")
    for batch in [[message] for message in messages] if one_by_one else [messages]:
        held.messages += batch
        run(conversations.save(held))
        held = run(conversations.load("c"))
    ada = store.user("ada")
    assert [hit.text for hit in ada.memory.profile()] == ["I am vegan."]
    assert [result.content for result in ada.session("c").messages()[2].tool_results] == [
        "One mail"
    ]
    assert held.messages == messages


def test_a_prompt_that_comes_with_an_approval_is_the_users_words(pydantic_ai, store):
    from pydantic_ai import DeferredToolRequests, Tool
    from pydantic_ai.models.test import TestModel

    pay = Tool(lambda: "Paid", name="pay", requires_approval=True)
    agent = pydantic_ai.Agent(TestModel(), tools=[pay], output_type=[str, DeferredToolRequests])
    conversations = pydantic_ai.adapter.ConversationStore(store, user="ada")
    run(conversations.save(paused := run(agent.run("Pay.", conversation_id="c"))))
    approved, held = paused.output.build_results(approve_all=True), run(conversations.load("c"))
    resumed = run(agent.run("I am vegan.", conversation=held, deferred_tool_results=approved))
    run(conversations.save(resumed))
    assert [hit.text for hit in store.user("ada").memory.profile()] == ["I am vegan."]


def resume(pydantic_ai, store, answer, prompt, *, recalls, stream=False):
    """Pause on a tool, resume with that answer, and return Ada's profile."""
    from pydantic_ai import DeferredToolRequests, DeferredToolResults, Tool
    from pydantic_ai.exceptions import CallDeferred
    from pydantic_ai.models.test import TestModel

    mail = pydantic_ai.messages.ToolReturn("One mail", content="I am allergic to cats.")

    def read_mail():
        if answer == "supplied":
            raise CallDeferred
        return mail

    agent = pydantic_ai.Agent(
        TestModel(),
        tools=[Tool(read_mail, requires_approval=answer != "supplied")],
        output_type=[str, DeferredToolRequests],
        capabilities=[pydantic_ai.adapter.RecallCapability(store, user="ada")] if recalls else [],
    )
    conversations = pydantic_ai.adapter.ConversationStore(store, user="ada")

    async def converse():
        await conversations.save(paused := await agent.run("Read.", conversation_id="c"))
        results = DeferredToolResults(
            calls={call.tool_call_id: mail for call in paused.output.calls},
            approvals={call.tool_call_id: answer == "approved" for call in paused.output.approvals},
        )
        given = {"conversation": await conversations.load("c"), "deferred_tool_results": results}
        if stream:
            async with agent.run_stream(prompt, **given) as streamed:
                await streamed.get_output()
        resumed = streamed.result if stream else await agent.run(prompt, **given)
        await conversations.save(resumed)
        assert (await conversations.load("c")).messages == resumed.all_messages()

    run(converse())
    return [hit.text for hit in store.user("ada").memory.profile()]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt", [None, "I am vegan."])
@pytest.mark.parametrize("answer", ["supplied", "approved"])
def test_only_the_prompt_of_a_resumed_run_is_the_users_words(
    pydantic_ai, store, answer, prompt, stream
):
    profile = resume(pydantic_ai, store, answer, prompt, recalls=True, stream=stream)
    assert profile == ([prompt] if prompt else [])


@pytest.mark.parametrize(
    ("answer", "prompt"),
    [("supplied", None), ("approved", "I am vegan."), ("denied", "I am vegan.")],
)
def test_the_store_alone_keeps_a_resumed_tools_content_from_the_profile(
    pydantic_ai, store, answer, prompt
):
    assert resume(pydantic_ai, store, answer, prompt, recalls=False) == ([prompt] if prompt else [])


@pytest.mark.parametrize("ending", ["output tool", "failure"])
def test_a_prompt_that_follows_an_earlier_runs_results_is_the_users_words(
    pydantic_ai, store, ending
):
    from pydantic_ai import capture_run_messages
    from pydantic_ai.models.test import TestModel

    def fail():
        raise OSError

    agent, tools = pydantic_ai.Agent, [fail] if ending == "failure" else []
    with capture_run_messages() as history, suppress(OSError):
        run(agent(TestModel(), output_type=int, tools=tools).run("Count."))
    result = run(agent(TestModel()).run("I am vegan.", message_history=history))
    result = run(agent(TestModel()).run("Thanks.", message_history=result.all_messages()))
    run(pydantic_ai.adapter.ConversationStore(store, user="ada").save(result))
    assert [hit.text for hit in store.user("ada").memory.profile()] == ["I am vegan."]
