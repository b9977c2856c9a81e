"""Tells a chat app's background requests, for a title, tags or suggestions, from a user's words.

Such a request is not stored, so one that may hold anything of the user's own is never taken for it.
"""

import re
from collections.abc import Sequence

from threadkeep.sessions.fingerprints import Sent, files_of, text_of

_PROMPT = 1500
"""How much of a text is read for its request. A transcript of any length may follow."""

# How the default prompts of common apps begin.
_KNOWN = re.compile(
    r"(Please generate|Provide) a concise, 5-word-or-less title for the conversation"  # LibreChat
    r"|Analyze this conversation and provide:\s+1\. The detected language"
    r"|Please generate a four to five word title summarizing our"  # NextChat
    r"|Summarize the discussion briefly in 200 words or less to use as a prompt"
    r"|使用四到五个字直接返回这句话的简要主题|简要总结一下对话内容.用作后续的上下文提示"
    r"|Based on the chat history, give this conversation a name\."  # Chatbox
    r"|Given the following\.\.\. please reply with a title for the chat"  # Continue
    r"|Summarize the conversation into a title in .{1,40} within \d+ \w+ ignoring"  # Cherry Studio
    r"|You are a professional conversation summarizer\. Generate a concise title"  # LobeChat
    r"|- [Yy]ou will generate a short title based on the first message a user"  # Vercel's chatbot
    r"|(Human|Given the following conversations):(?s:.*)"  # Dify and Flowise
    r"Please help me predict the three most likely questions"
)
# Open WebUI names the task in one line, and quotes the conversation further down.
_TASK = re.compile(
    r"### Task:\s+(You are an autocompletion system|Analyze the chat history to determine"
    r"|(Generate|Create|Suggest|Name) .{0,60}\b(title|tags|follow-up|image generation)\b)"
)
_TRANSCRIPT = re.compile(r"^(user|human):", re.IGNORECASE | re.MULTILINE)
_WORD = re.compile(r"[^\W\d_]+")

# Another app's prompt has a word of each of these three kinds, and none but those of `_PLAIN`.
_NEEDED = (
    {"generate", "create", "write", "provide", "suggest", "give", "summarize", "summarise"},
    {"title", "name"},
    {"chat", "conversation"},
)
_PLAIN = set[str]().union(
    *_NEEDED,
    _WORD.findall(
        "a above additional an and any are as assistant at based be below brief captures case "
        "characters clear concise descriptive do emoji else explanation few fewer first five "
        "following for four from generator helpful history in into is it its just keep language "
        "length less long main marks max maximum message messages more most must no not nothing of "
        "on one only or our output please punctuation quotation quotes respond return s same "
        "sentence short should single six summarizes summarizing ten text than that the this three "
        "to topic two under up use user using with within without word words you"
    ),
)


def is_chore(instructions: str, spoken: Sequence[Sent], has_tools: bool) -> bool:
    """Whether the app is asking about a conversation, and the user has said nothing."""
    if spoken[-1]["role"] != "user":
        return False
    text, alone = text_of(spoken[-1]), len(spoken) == 1
    if is_known_prompt(text) or (alone and is_known_prompt(instructions)):
        return True
    if has_tools:
        return False
    if alone and _only_asks_for_a_title(instructions):
        return True
    # An app always sends the conversation that it wants a title for.
    quoted = _TRANSCRIPT.search(text, 0, _PROMPT)
    if files_of(spoken[-1]) or (alone and not quoted):
        return False
    return _only_asks_for_a_title(text[: quoted.start()] if quoted else text)


def is_known_prompt(text: str) -> bool:
    """Whether a text is a common app's own prompt for a background request."""
    return bool(_KNOWN.match(text) or (_TASK.match(text) and "\n<chat_history>\n" in text))


def _only_asks_for_a_title(text: str) -> bool:
    if len(text) > _PROMPT:
        return False
    words = {*_WORD.findall(text.casefold())}
    return words <= _PLAIN and all(words & kind for kind in _NEEDED)
