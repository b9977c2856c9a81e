"""Does what a request needs reach the model? Beside plain vector search at the same size.

Each user's history is loaded. Each request then goes to an agent with every default, in a new
private session and on its own date, and what its model is sent is read. A need is a list of
sentences, and arrives if four fifths of the three-word runs of any of them are there. An old value
that is sent must have its correction with it.

Vector search ranks the user's own messages, or their documents, with the same embedder, and gets as
many characters as the agent sent on average, with no labels to pay for.

The sets are `delivery/sets/*.jsonl.gz`, in or beside the data folder. The histories in
`histories/` are model-written and model-labelled, and need no data. `--keep` keeps the loaded
stores for the next run.
"""

import gzip
import json
import re
import statistics
import tempfile
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import numpy as np
import time_machine

from benchmarks import messy
from benchmarks.embedding import RememberingEmbedder
from benchmarks.harness import arguments, publish
from threadkeep import Agent, Message, Store
from threadkeep.testing import FunctionModel

SETS = ("preferences", "personas", "tastes", "times", "questions", "support")


def plain(text):
    return " " + " ".join(re.findall(r"\w+", text.lower())) + " "


def holds(sent, text):
    words = plain(text).split()
    runs = set(zip(words, words[1:], words[2:], strict=False)) or {tuple(words)}
    return sum(f" {' '.join(run)} " in sent for run in runs) >= 0.8 * len(runs)


def messages(turns):
    return [
        Message(
            turn["role"], turn["text"], name=turn["name"], at=datetime.fromisoformat(turn["at"])
        )
        for turn in turns
    ]


def load(user, history):
    if not user.state.get("loaded"):
        for number, turns in enumerate(history["sessions"]):
            user.session(str(number)).append(*messages(turns))
        for id, text in history.get("documents", {}).items():
            user.knowledge.add_text(text, id=id)
        user.state["loaded"] = True
    user.memory.catch_up()


def by_agent(user, question):
    """What the model is sent beyond the conversation itself."""
    requests = []
    agent = Agent(FunctionModel(lambda request: requests.append(request) or "Fine."))
    session = user.session(private=True)
    session.append(*messages(question["before"]))
    with time_machine.travel(datetime.fromisoformat(question["at"])):
        agent.run(question["text"], session=session)
    sent = "\n".join(
        [requests[0].instructions, *(message.text for message in requests[0].messages)]
    )
    for said in (*(turn["text"] for turn in question["before"]), question["text"]):
        sent = sent.replace(said, "", 1)
    return sent.strip()


def by_vectors(history, characters, embedder):
    """What plain vector search would send for each question."""
    turns = (turn for session in history["sessions"] for turn in session)
    texts = list(dict.fromkeys(turn["text"] for turn in turns if turn["role"] == "user"))
    texts += history.get("documents", {}).values()
    vectors = embedder.embed(texts)
    for question in history["questions"]:
        cosines, chosen, room = vectors @ embedder.embed([question["text"]])[0], [], characters
        for place in np.argsort(-cosines)[:200]:
            if len(texts[place]) <= room:
                chosen.append(texts[place])
                room -= len(texts[place])
        yield "\n".join(chosen)


def score(questions, sent, misses=False):
    """The share of needs that arrive by kind, and the old values that were sent, and came alone."""
    shares, alone = defaultdict(list), []
    for question, text in zip(questions, map(plain, sent), strict=True):
        arrived = [any(holds(text, said) for said in need) for need in question["needs"]]
        for kind in ("all", question["kind"]) if arrived else ():
            shares[kind].append(statistics.mean(arrived))
        stale = [(old, holds(text, new)) for old, new in question["stale"] if holds(text, old)]
        alone += [not corrected for _, corrected in stale]
        for need, came in zip(question["needs"], arrived, strict=True) if misses else ():
            if not came:
                print(f"{question['text'][:150]!r} lacks {need[0]!r}")
        for old, corrected in stale if misses else ():
            if not corrected:
                print(f"{question['text'][:150]!r} has alone {old!r}")
    delivered = {kind: statistics.mean(found) for kind, found in shares.items()}
    return delivered, f"{sum(alone)} of {len(alone)}"


def measure(name, histories, folder, embedder, misses=False):
    """The table's rows for one set."""
    questions, sent = [q for history in histories for q in history["questions"]], []
    with Store(folder / f"{name}.db", embedder=embedder) as store:
        for number, history in enumerate(histories):
            load(user := store.user(str(number)), history)
            sent += [by_agent(user, question) for question in history["questions"]]
    size = round(statistics.mean(map(len, sent)))
    ours, alone = score(questions, sent, misses)
    found = [text for history in histories for text in by_vectors(history, size, embedder)]
    theirs, theirs_alone = score(questions, found)
    if "safety" not in ours:
        return [[name, len(sent), size, ours["all"], theirs["all"], alone, theirs_alone]]
    rows = []
    for kind, label in (("safety", "health and safety"), ("other", "the rest")):
        count = sum(question["kind"] == kind for question in questions)
        rows.append([f"{name}: {label}", count, size, ours[kind], theirs[kind], None, None])
    rows[-1][-2:] = alone, theirs_alone
    return rows


def crowd(histories, personas):
    """Add 150 conversations of idle talk from `personas`, less what was planted in them."""
    planted = [
        need[0] for h in personas for question in h["questions"] for need in question["needs"]
    ]
    idle = [
        turns
        for history in personas
        for turns in history["sessions"]
        if not any(
            "\n" in turn["text"] or turn["text"] == "Thanks for telling me." for turn in turns
        )
        and not any(text in turn["text"] for turn in turns for text in planted)
    ]
    return messy.crowded(histories, idle, min(len(idle), 150))


def read_sets(data):
    found = {"messy": messy.read("tuning"), "messy, unseen": messy.read("unseen")}
    places = (data / "delivery/sets", data.parent / "delivery/sets", data) if data else ()
    folder = next((place for place in places if (place / "personas.jsonl.gz").exists()), None)
    for name in SETS if folder else ():
        with gzip.open(folder / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
            found[name] = [json.loads(line) for line in lines]
    if folder:
        for name in ("messy", "messy, unseen"):
            found[f"{name}, crowded"] = crowd(found[name], found["personas"])
    return found


def main():
    parser = arguments(__doc__)
    parser.add_argument("names", nargs="*", help="the sets to measure; by default, all")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the loaded stores")
    parser.add_argument("--misses", action="store_true", help="print what did not arrive")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch, RememberingEmbedder() as embedder:
        for name, histories in read_sets(options.data).items():
            if histories and (name in options.names or not options.names):
                some = histories[:1] if options.quick else histories
                rows += measure(name, some, options.keep or Path(scratch), embedder, options.misses)
    header = ["Set", "Requests", "Characters", "Needs that arrive", "By vector search"]
    publish("delivery", [*header, "Old values alone", "By vector search"], rows)


if __name__ == "__main__":
    main()
