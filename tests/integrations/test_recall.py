"""Automatic recall, under each framework's real runner. No model here calls a memory tool."""

import asyncio
import json

import pytest

from threadkeep import InvalidInputError, Message, Recall
from threadkeep.integrations.recall import Line, RequestRecall

ALLERGY = "I am severely allergic to peanuts."
ORDER = "Order me a pad thai."


def openai_turns(request, store, stream=False):
    openai = request.getfixturevalue("openai")

    def turn(user, session, text):
        stored = store.user(user).session(session)
        config = openai.agents.RunConfig(call_model_input_filter=openai.adapter.recall(stored))
        call = openai.function_call("weather", {"city": "Oslo"}, call_id="c")
        steps = [call, "Noted."] if text == ORDER else ["Noted."]
        held = openai.adapter.Session(stored)
        return openai.run(held, text, *steps, stream=stream, run_config=config)

    return turn


def streamed_openai_turns(request, store):
    return openai_turns(request, store, stream=True)


def langgraph_turns(request, store, middleware=False):
    langgraph = request.getfixturevalue("langgraph")
    saver = langgraph.adapter.Checkpointer(store)

    def turn(user, session, text):
        model = langgraph.Recording()
        arguments = (langgraph.say(text), langgraph.thread(session))
        if middleware:
            from langchain.agents import create_agent

            from threadkeep.integrations.langchain import RecallMiddleware

            graph = create_agent(model, middleware=[RecallMiddleware(store)], checkpointer=saver)
            asyncio.run(graph.ainvoke(*arguments, context={"user_id": user}))
        else:
            chain = langgraph.adapter.recall(store) | model
            graph = langgraph.one_node(lambda s: {"messages": chain.invoke(s["messages"])}, saver)
            shown = graph.stream(*arguments, context={"user_id": user}, stream_mode="messages")
            assert [message.text for message, _ in shown] == ["Noted."]
        return model.calls

    return turn


def langchain_turns(request, store):
    return langgraph_turns(request, store, middleware=True)


def adk_turns(request, store, app="default"):
    adk = request.getfixturevalue("adk")
    services = {"session_service": adk.adapter.SessionService(store)}
    plugins = [adk.adapter.RecallPlugin(store)]
    return lambda user, session, text: adk.sent(text, app, user, session, plugins, **services)


def pydantic_ai_turns(request, store):
    ai = request.getfixturevalue("pydantic_ai")

    def turn(user, session, text):
        conversations = ai.adapter.ConversationStore(store, user=user)
        capabilities = [ai.adapter.RecallCapability(store, user=user)]
        return asyncio.run(ai.run(conversations, text, id=session, capabilities=capabilities))

    return turn


@pytest.fixture(
    params=[
        openai_turns,
        streamed_openai_turns,
        langgraph_turns,
        langchain_turns,
        adk_turns,
        pydantic_ai_turns,
    ]
)
def turn(request, store):
    """Runs a turn, and returns the messages that each of its model calls was sent."""
    return request.param(request, store)


def test_a_constraint_reaches_another_session_and_no_transcript(turn, store):
    assert "<recalled>" not in str(turn("ada", "monday", ALLERGY))
    assert "<recalled>" not in str(turn("ada", "monday", "Tell me a joke."))
    calls = turn("ada", "friday", ORDER)
    assert [str(call).count("allergic to peanuts") for call in calls] == [1] * len(calls)
    later = turn("ada", "friday", "And a dessert.")[0]
    assert later[: len(calls[-1])] == calls[-1], "Each request extends the one before."
    assert str(later).count("allergic to peanuts") == 1
    assert "peanuts" not in str(turn("bob", "friday", ORDER))
    transcript = repr(store.user("ada").session("friday").messages())
    assert ORDER in transcript and "peanuts" not in transcript
    assert store.user("ada").session("monday").delete()
    assert "peanuts" not in str(turn("ada", "friday", "And a drink."))


def test_a_first_prompt_that_is_stored_during_its_own_recall_is_not_quoted(store, monkeypatch):
    ada, window = store.user("ada"), RequestRecall._window

    def stored_just_after(self):
        found = window(self)
        ada.session("s").append(Message("user", ALLERGY))
        return found

    monkeypatch.setattr(RequestRecall, "_window", stored_just_after)
    assert RequestRecall(ada, "s", [Line("user", ALLERGY)], None).blocks() == {}


def test_a_groups_fact_is_sent_only_while_the_user_is_in_it(turn, store):
    store.group("hr").memory.add("The payroll code is zq7", pinned=True)
    assert "zq7" not in str(turn("ada", "s", "Hello."))
    store.group("hr").add("ada")
    assert "zq7" in str(turn("ada", "s", "What is the payroll code?"))
    store.group("hr").remove("ada")
    assert "zq7" not in str(turn("ada", "s", "What is the payroll code, again?"))


def test_a_replaced_fact_is_withdrawn(request, store):
    turn, memory = langgraph_turns(request, store), store.user("ada").memory
    memory.add("Ada lives in Oslo", key="city")
    turn("ada", "s", "Hello.")
    memory.add("Ada lives in Lisbon", key="city")
    latest = turn("ada", "s", "Where do I live?")[0][-1]
    assert "[1] no longer holds" in latest and "Lisbon" in latest


def test_a_constraint_that_was_trimmed_from_its_own_session_comes_back(openai, store):
    session = store.user("ada").session("s")
    session.append(
        Message("user", ALLERGY), *[Message("user", "Go on."), Message("assistant", "OK")]
    )
    held = openai.adapter.Session(session, openai.agents.SessionSettings(limit=2))
    config = openai.agents.RunConfig(call_model_input_filter=openai.adapter.recall(session))
    assert "peanuts" in str(openai.run(held, ORDER, "Noted.", run_config=config))


@pytest.mark.parametrize("stream", [False, True])
def test_a_constraint_follows_a_handoff_that_nests_the_history(openai, store, stream):
    agents, session = openai.agents, store.user("ada").session("s")
    store.user("ada").session("monday").append(Message("user", ALLERGY))
    cook = openai.ScriptedModel([[openai.assistant_message("Noted.")]])
    triage = openai.ScriptedModel([[openai.function_call("transfer_to_cook", {}, call_id="c")]])
    agent = agents.Agent(name="triage", model=triage, handoffs=[agents.Agent("cook", model=cook)])
    config = agents.RunConfig(
        call_model_input_filter=openai.adapter.recall(session), nest_handoff_history=True
    )

    async def turn(**options):
        if stream:
            run = agents.Runner.run_streamed(agent, ORDER, **options)
            return [event async for event in run.stream_events()]
        return await agents.Runner.run(agent, ORDER, **options)

    asyncio.run(turn(session=openai.adapter.Session(session), run_config=config))
    assert str(cook.calls[0].input).count("allergic to peanuts") == 1
    assert "peanuts" not in repr(session.messages())


def test_one_adk_app_is_not_told_what_another_heard(request, store):
    adk_turns(request, store, "clinic")("ada", "s", ALLERGY)
    assert "peanuts" not in str(adk_turns(request, store, "shop")("ada", "t", ORDER))
    assert "peanuts" in str(adk_turns(request, store, "clinic")("ada", "t", ORDER))


def test_langgraph_recall_needs_a_user_and_keeps_carried_groups(langgraph, store):
    store.group("hr").memory.add("The payroll code is zq7", pinned=True)
    store.knowledge.add_text("Exports time out after 60 seconds.", id="limits")
    recall = langgraph.adapter.recall
    with pytest.raises(InvalidInputError, match="needs a user"):
        recall(store).invoke("Hello")
    documents = recall(store, options=Recall(memory=False))
    assert "60 seconds" in documents.invoke("When do exports time out?")[0].text
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    state = {"messages": [{"role": "user", "content": [image]}]}
    (sent,) = recall(store, user=store.user("ada", groups=["hr"])).invoke(state)
    assert "zq7" in sent.content[0]["text"] and sent.content[1] == image


def test_pydantic_ai_still_shows_what_version_1_recalled(pydantic_ai, store):
    ada, messages = store.user("ada"), pydantic_ai.messages
    ada.memory.add("Ada's parrot is called Kiwi")
    asked = messages.ModelRequest.user_text_prompt("My parrot?")
    asked.metadata = {"threadkeep_recalled": [ada.memory.search("parrot")[0].ref]}
    history = [asked, messages.ModelResponse([messages.TextPart("Yes")])]
    conversations = pydantic_ai.adapter.ConversationStore(store, user="ada")
    asyncio.run(conversations.save(pydantic_ai.Conversation(messages=history, conversation_id="c")))
    capabilities = [pydantic_ai.adapter.RecallCapability(store, user="ada")]
    (sent,) = asyncio.run(pydantic_ai.run(conversations, "Sure?", capabilities=capabilities))
    assert "[1] fact" in sent[0] and json.dumps(sent).count("Kiwi") == 1


@pytest.mark.parametrize("session", ["chat", None])
def test_a_frameworks_quote_is_withdrawn_when_its_session_is_made_private(store, session):
    ada, lines = store.user("ada"), [Line("user", "What is my axolotl called?")]
    ada.session("diary").append(Message("user", "My axolotl is called Gilbert."))
    assert "Gilbert" in RequestRecall(ada, session, lines, None).blocks()[0]
    ada.session("diary").set_private()
    later = [*lines, Line("assistant", "Noted."), Line("user", "Go on")]
    assert "Gilbert" not in str(RequestRecall(ada, session, later, None).blocks())
    assert "Gilbert" in RequestRecall(ada, "diary", lines, None).blocks()[0]
