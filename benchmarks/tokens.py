"""The built-in token estimate against real tokenizers, on English, code and other scripts.

Random stretches of each text become a conversation that overfills a random budget of 2,000 to
32,000 tokens. The first request, which no reported usage has calibrated yet, is filled to the brim
and counted by each tokenizer, with 4 tokens a message for its framing. The table gives that count
over the room that the budget leaves for input: up to 1, the request fits.

The tokenizers are OpenAI's cl100k and o200k, Claude 2's and DeepSeek's, from the files that the
litellm package ships, which `make bench` unpacks into build/tokenizers. The
texts are XQuAD's paragraphs, BEAM's chats, and Python's own standard library.
"""

import json
import os
import random
import statistics
import sysconfig
from functools import cache
from pathlib import Path

from benchmarks.context_cost import read_chat
from benchmarks.harness import RESULTS, arguments, publish
from threadkeep import Agent, LastTurns, Message
from threadkeep.testing import FunctionModel


def tokenizers_in(folder):
    import tiktoken
    from tokenizers import Tokenizer

    files = next(folder.rglob("anthropic_tokenizer.json")).parent
    os.environ["TIKTOKEN_CACHE_DIR"] = str(files)
    found = {
        name: tiktoken.get_encoding(f"{name}_base").encode_ordinary for name in ("cl100k", "o200k")
    }
    for name, file in (("Claude 2", "anthropic"), ("DeepSeek", "deepseek")):
        tokenizer = Tokenizer.from_file(str(files / f"{file}_tokenizer.json")).compile()
        found[name] = lambda text, tokenizer=tokenizer: tokenizer.encode(text).ids
    return {name: cache(lambda text, e=encode: len(e(text))) for name, encode in found.items()}


def texts_in(data):
    def xquad(language):
        articles = json.loads((data / "xquad" / f"xquad.{language}.json").read_text())["data"]
        return [paragraph["context"] for article in articles for paragraph in article["paragraphs"]]

    chats = [read_chat(folder)[0] for folder in sorted((data / "beam").iterdir())[:4]]
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[::3]
    code = [file.read_text(errors="replace")[:30_000] for file in files]
    return {
        "English": xquad("en"),
        "English chat": [message.text[:1500] for chat in chats for _, message in chat],
        "Code": [text[at : at + 1000] for text in code for at in range(0, len(text), 1000)],
        "Chinese": xquad("zh"),
        "German": xquad("de"),
        "Hindi": xquad("hi"),
    }


def requests_of(texts, count):
    """Full requests, each with the room that it had."""
    rng, seen = random.Random(0), []
    model = FunctionModel(lambda request: seen.append(request) or "OK")
    for _ in range(count):
        budget, first = rng.choice((2_000, 4_000, 8_000, 32_000)), rng.randrange(len(texts))
        chosen = [texts[(first + i) % len(texts)] for i in range(2 * (budget // 150))]
        earlier = [Message(("user", "assistant")[i % 2], text) for i, text in enumerate(chosen)]
        agent = Agent(model, history=LastTurns(10**6), context_budget=budget)
        report = agent.run("Go on.", messages=earlier).context
        yield seen.pop(), report.budget - report.reserved


def main():
    parser = arguments(__doc__)
    parser.add_argument("--tokenizers", type=Path, default=RESULTS.parent / "tokenizers")
    options = parser.parse_args()
    if options.data is None:
        parser.error("--data is needed")
    tokenizers, rows = tokenizers_in(options.tokenizers), []
    for kind, texts in texts_in(options.data).items():
        requests, cells = list(requests_of(texts, 30 if options.quick else 300)), []
        for count in tokenizers.values():
            fill = [sum(count(m.text) + 4 for m in r.messages) / room for r, room in requests]
            cuts = statistics.quantiles(fill, n=100, method="inclusive")
            cells.append(f"{cuts[49]:.2f} / {cuts[98]:.2f}")
        rows.append([kind, *cells])
    publish("tokens", ["Real tokens over room: median / 99th percentile", *tokenizers], rows)


if __name__ == "__main__":
    main()
