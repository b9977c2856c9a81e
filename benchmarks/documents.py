"""Checks that ordinary files come through whole, or are refused with the right cause.

Each file in DATA/documents is added to a store, and its stored text and its chunks are compared
with DATA/documents/expected.json, after NFKC and collapsing white space. A file that should be
read must also be the source of a keyword hit for its phrase. Any miss is a non-zero exit.
"""

import json
import unicodedata

from benchmarks.harness import arguments, publish
from threadkeep import DocumentError, Store


def misses(knowledge, path, expected):
    def plain(text):
        gap = "" if expected.get("ignore_whitespace") else " "
        return gap.join(unicodedata.normalize("NFKC", text).split())

    phrase = expected.get("phrase") or expected.get("phrase_if_unlocked")
    try:
        knowledge.add(path, id=path.name)
        if expected["expect"] == "refuse":
            yield "not refused"
            return
    except DocumentError as error:
        if error.cause != expected.get("cause") or path.name not in str(error):
            yield f"refused as {error.cause}"
        if "password" not in expected:
            return
        knowledge.add(path, id=path.name, password=expected["password"])
    document = knowledge.get(path.name)
    text = plain(document.text)
    for wanted in [phrase, *expected.get("also", [])]:
        if plain(wanted) not in text:
            yield f"lacks {wanted!r}"
    for unwanted in expected.get("absent", []):
        if unwanted in document.text:
            yield f"holds {unwanted!r}"
    at = 0
    for wanted in expected.get("in_order", []):
        if (at := text.find(plain(wanted), at)) < 0:
            yield f"{wanted!r} is out of order"
    if expected.get("front_matter_has", "") not in str(document.metadata):
        yield "lacks its front matter"
    if not any(plain(phrase) in plain(hit.text) for hit in knowledge.search(phrase, ids=path.name)):
        yield "no hit holds its phrase"


def main():
    parser = arguments(__doc__)
    if (data := parser.parse_args().data) is None:
        parser.error("--data is needed")
    folder = data / "documents"
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    with Store(":memory:", embedder=None) as store:
        missed = {
            name: list(misses(store.knowledge, folder / name, expected[name])) for name in expected
        }
    kinds = {}
    for name, problems in missed.items():
        kinds.setdefault(name.rpartition(".")[2].upper(), []).append(not problems)
    rows = [[kind, len(results), sum(results)] for kind, results in kinds.items()]
    publish("documents", ["Type", "Files", "As expected"], rows)
    if wrong := {name: problems for name, problems in missed.items() if problems}:
        raise SystemExit(f"Not as expected: {wrong}")


if __name__ == "__main__":
    main()
