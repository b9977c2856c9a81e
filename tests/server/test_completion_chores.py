"""An app's background request is never stored as the user's words, and the user's words are."""

import pytest

from tests.server.test_completions import LOOK, Counting, ask, say, stored, user, words

CHAT = [user("I am a pilot"), {"role": "assistant", "content": "Oh"}]
QUOTED = "User: I am a pilot\nAI: Oh"


def system(content):
    return {"role": "system", "content": content}


def task(line):
    return [user(f"### Task:\n{line}\n### Chat:\n<chat_history>\n{QUOTED}\n</chat_history>")]


# Each opens as that app's default prompt does.
APPS = {
    "Open WebUI title": task("Generate a concise title summarizing the chat history."),
    "Open WebUI tags": task("Generate 1-3 broad tags categorizing the main themes"),
    "Open WebUI follow-ups": task("Suggest 3-5 relevant follow-up questions or prompts"),
    "Open WebUI completion": task("You are an autocompletion system."),
    "Open WebUI search": task("Analyze the chat history to determine the necessity of generating"),
    "Open WebUI image": task("Generate a detailed prompt for am image generation task"),
    "LibreChat": [user(f"Provide a concise, 5-word-or-less title for the conversation, {QUOTED}")],
    "NextChat title": [*CHAT, user("Please generate a four to five word title summarizing our")],
    "NextChat Chinese title": [*CHAT, user("使用四到五个字直接返回这句话的简要主题")],
    "NextChat summary": [
        *CHAT,
        system("Summarize the discussion briefly in 200 words or less to use as a prompt for"),
    ],
    "Chatbox": [user(f"Based on the chat history, give this conversation a name.\n{QUOTED}")],
    "Continue": [user("Given the following... please reply with a title for the chat that is")],
    "Cherry Studio": [
        system("Summarize the conversation into a title in German within 10 words ignoring"),
        user(QUOTED),
    ],
    "LobeChat": [
        system("You are a professional conversation summarizer. Generate a concise title that"),
        user(QUOTED),
    ],
    "Vercel": [
        system("\n - you will generate a short title based on the first message a user begins"),
        user("I am a pilot"),
    ],
    "Dify": [user("Human: I am a pilot\nPlease help me predict the three most likely questions")],
    "another": [system("You are a title generator. Write a title for the chat."), CHAT[0]],
}
PEOPLE = [
    [user("I am allergic to peanuts. Also, suggest a title for this chat.")],
    [user("Suggest a title for this conversation. Then book a table for Friday.")],
    [user("Write a title for the following conversation between Ann and her doctor: Hello")],
    [user("How do I generate a title for the conversation in Swift?")],
    [user("Why does it send 'Provide a concise, 5-word-or-less title for the conversation'?")],
    [user("Give this chat a name.")],
    [*CHAT, user("Give this chat a name, and remember that I moved to Oslo.")],
    [system("You are a tutor. At the end, suggest a title for the conversation."), user("I am 9")],
    [user("### Task:\nAnswer the customer.\n<chat_history>\n</chat_history>\nI moved to Oslo.")],
    [user("### Task:\nFix my parser, which drops <chat_history> tags.")],
]


def test_no_common_apps_background_request_is_stored(serve):
    server, kept = serve(Counting().model), []
    for app, messages in APPS.items():
        response = server.ada.post("/v1/chat/completions", json={"messages": messages})
        if response.status_code != 200 or response.json()["threadkeep"]["session_id"]:
            kept.append(app)
    assert kept == []
    structured = f"Analyze this conversation and provide:\n1. The detected language of {QUOTED}"
    ask(server.ada, [user(structured)], tools=LOOK)
    assert stored(server) == []


def test_a_message_with_anything_of_the_users_own_is_stored(serve):
    server = serve(Counting().model)
    for messages in PEOPLE:
        ask(server.ada, messages)
    kept = {text for session in stored(server) for text in session}
    assert {messages[-1]["content"] for messages in PEOPLE} - kept == set()


@pytest.mark.parametrize("keep", [None, 1], ids=["sends all", "sends what is new"])
def test_a_user_who_asks_for_a_title_in_an_apps_words_loses_nothing(serve, keep):
    server, history = serve(Counting().model), []
    for text in ("I am a pilot", "Give this chat a name.", "Thanks"):
        say(server.ada, history, text, keep, headers={"Threadkeep-Session": "s"})
    assert stored(server) == [words(history)]
