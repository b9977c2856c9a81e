"""Checks that ordinary files come through whole, or are refused with the right cause.

Each file in DATA/documents is added to a store, and its stored text and its chunks are compared
with DATA/documents/expected.json, after NFKC and collapsing white space. A file that should be
read must also be the source of a keyword hit for its phrase. A scan must be refused without
tesseract, and read with it. DATA/../cases/formats is checked too, if it is there: each file's
phrase must appear, and the cells of its `same_line` must share a line.

Any miss is a non-zero exit.
"""

import json
import os
import unicodedata
from unittest import mock

from benchmarks.harness import arguments, publish
from threadkeep import DocumentError, Store
from threadkeep.parsers import ocr


def misses(knowledge, path, expected):
    def plain(text):
        gap = "" if expected.get("ignore_whitespace") else " "
        return gap.join(unicodedata.normalize("NFKC", text).split())

    phrase = expected.get("phrase") or expected.get("phrase_if_unlocked")
    scanned = expected.get("phrase_if_ocr")
    try:
        with mock.patch.dict(os.environ, {"PATH": ""} if scanned else {}):
            knowledge.add(path, id=path.name)
        if expected.get("expect") == "refuse":
            yield "not refused"
            return
    except DocumentError as error:
        if error.cause != expected.get("cause") or path.name not in str(error):
            yield f"refused as {error.cause}"
        if "password" not in expected and not (scanned and ocr.is_installed()):
            return
        phrase = phrase or scanned
        knowledge.add(path, id=path.name, password=expected.get("password"))
    document = knowledge.get(path.name)
    text = plain(document.text)
    for wanted in [phrase, *expected.get("also", [])]:
        if plain(wanted) not in text:
            yield f"lacks {wanted!r}"
    for unwanted in expected.get("absent", []):
        if unwanted in document.text:
            yield f"holds {unwanted!r}"
    cells = expected.get("same_line", [])
    if not any(all(cell in line for cell in cells) for line in document.text.split("\n")):
        yield f"has no line with {cells}"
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
    files = {folder / name: wanted for name, wanted in expected.items()}
    if (listed := data.parent / "cases/formats/expected.json").exists():
        files |= {listed.with_name(one["file"]): one for one in json.loads(listed.read_bytes())}
    with Store(":memory:", embedder=None) as store:
        missed = {path.name: list(misses(store.knowledge, path, files[path])) for path in files}
    kinds = {}
    for name, problems in missed.items():
        kinds.setdefault(name.rpartition(".")[2].upper(), []).append(not problems)
    rows = [[kind, len(results), sum(results)] for kind, results in kinds.items()]
    publish("documents", ["Type", "Files", "As expected"], rows)
    if wrong := {name: problems for name, problems in missed.items() if problems}:
        raise SystemExit(f"Not as expected: {wrong}")


if __name__ == "__main__":
    main()
