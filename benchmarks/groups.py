"""A turn for a user in 20 groups, beside one for a user in none who can read as many items.

The first user's facts and documents are spread over their groups. The second's are the same texts,
all of them the app's. Both turns use every default, and a model that answers at once. Every
question is new, so no embedding comes from a cache.
"""

import itertools
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.embedding import RememberingEmbedder
from benchmarks.harness import arguments, publish, side_by_side
from benchmarks.remarks import remarks
from tests.support import postgres
from threadkeep import Agent, Store
from threadkeep.testing import FunctionModel

GROUPS = 20


def fill(owner, texts):
    """Nine in ten become facts, and the rest documents."""
    documents = len(texts) // 10
    owner.memory.add_many(texts[documents:])
    for text in texts[:documents]:
        owner.knowledge.add_text(text)
    owner.memory.catch_up()


def compare(url, size, rounds):
    texts, apps = list(itertools.islice(remarks(seed=1), size)), (f"none-{size}", f"groups-{size}")
    with (
        RememberingEmbedder() as embedder,
        Store(url, app=apps[0], embedder=embedder) as plain,
        Store(url, app=apps[1], embedder=embedder) as grouped,
    ):
        for number in range(GROUPS):
            fill(plain, texts[number::GROUPS])
            fill(group := grouped.group(f"team-{number}"), texts[number::GROUPS])
            group.add("ada")
    with Store(url, app=apps[0]) as plain, Store(url, app=apps[1]) as grouped:
        agent, recalled = Agent(FunctionModel(lambda request: "Noted.")), set()

        def turn(store):
            session, questions = store.user("ada").session(), remarks(seed=2)

            def call():
                question = f"{next(questions)} ({os.urandom(2).hex()})"
                recalled.update(hit.group for hit in agent.run(question, session=session).sources)

            return call

        times = side_by_side({"none": turn(plain), "groups": turn(grouped)}, rounds, each=5)
    assert len(recalled) > 2, "the groups' items were not recalled"
    return [size, times["none"], times["groups"], times["groups"] / times["none"]]


def main():
    options = arguments(__doc__).parse_args()
    sizes, rounds = ([400], 6) if options.quick else ([400, 4_000], 20)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        urls = {"SQLite": Path(folder, "store.db")}
        if server := stack.enter_context(postgres.server_url()):
            urls["PostgreSQL"] = stack.enter_context(postgres.empty_schema(server))
        rows = [[name, *compare(url, size, rounds)] for name, url in urls.items() for size in sizes]
    header = ["Database", "Items", "In no group, ms", "In 20 groups, ms", "Ratio"]
    publish("groups", header, rows)


if __name__ == "__main__":
    main()
