"""Something said to a LangGraph agent is recalled by an OpenAI Agents one.

Install `threadkeep[langgraph,openai-agents]` and run this file. Both models are scripted, so it
needs no key and no network. Put real ones in their places, and drop `embedder=None` to search by
meaning too.
"""

import json

from agents import Agent, Runner, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from threadkeep import Store
from threadkeep.integrations import langgraph, openai_agents


def tell_langgraph(store, text):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [AIMessage("Noted, thank you.")]})
    agent = graph.add_edge(START, "model").compile(checkpointer=langgraph.Checkpointer(store))
    config = {"configurable": {"thread_id": "onboarding", "user_id": "ada"}}
    agent.invoke({"messages": [{"role": "user", "content": text}]}, config)


def ask_openai_agents(store, question):
    def answer(call):
        best = json.loads(call.input[-1]["output"])[0]
        return [assistant_message(f"On {best['date']} you said: {best['text']}")]

    search = function_call("recall", {"query": question}, call_id="call_1")
    session = store.user("ada").session("ticket-812")
    agent = Agent(
        name="support",
        model=ScriptedModel([[search], ModelStep.respond(answer)]),
        tools=openai_agents.memory_tools(session),
    )
    return Runner.run_sync(agent, question, session=openai_agents.Session(session)).final_output


if __name__ == "__main__":
    set_tracing_disabled(True)
    with Store(":memory:", embedder=None) as store:
        tell_langgraph(store, "We deploy from the eu-west-1 region.")
        print(ask_openai_agents(store, "Which region do we deploy from?"))
