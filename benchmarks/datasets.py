"""Readers for the public data sets, in their publishers' formats."""

import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

LOCOMO_KINDS = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop"}


@dataclass(frozen=True)
class Turn:
    id: str
    session: str
    role: str
    text: str
    at: datetime
    name: str | None = None


@dataclass(frozen=True)
class Question:
    text: str
    kind: str
    evidence: frozenset
    newest: frozenset = frozenset()
    """For an updated fact, the evidence that holds its new value."""


@dataclass
class Conversation:
    source: str
    id: str
    turns: list = field(default_factory=list)
    questions: list = field(default_factory=list)

    def ask(self, text, kind, evidence, newest=()):
        """Keep a question, without the evidence that names no turn."""
        if found := frozenset(map(str, evidence)) & {turn.id for turn in self.turns}:
            self.questions.append(Question(text, kind, found, found & set(map(str, newest))))


def _read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def _time(text, spelling):
    return datetime.strptime(text, spelling).replace(tzinfo=UTC)


def _flat(ids):
    if isinstance(ids, dict | list):
        parts = ids.values() if isinstance(ids, dict) else ids
        return [one for part in parts for one in _flat(part)]
    return [] if ids is None else [ids]


def locomo(data):
    """Two people's chats. Category 5 has no answer, so it is left out."""
    for path in sorted((data / "locomo").glob("*.json")):
        for sample in _read(path):
            chat, source = Conversation("LoCoMo", sample["sample_id"]), sample["conversation"]
            for session in (key for key in source if re.fullmatch(r"session_\d+", key)):
                at = _time(source[f"{session}_date_time"], "%I:%M %p on %d %B, %Y")
                for turn in source[session]:
                    text = f"{turn['text']} {turn.get('blip_caption', '')}".strip()
                    chat.turns.append(
                        Turn(turn["dia_id"], session, "user", text, at, turn["speaker"])
                    )
            for qa in sample["qa"]:
                if qa["category"] in LOCOMO_KINDS:
                    chat.ask(qa["question"], LOCOMO_KINDS[qa["category"]], qa["evidence"])
            yield chat


def beam(data):
    """A user and an assistant. Abstention and summaries have no evidence to find in ten hits."""
    for folder in sorted(path.parent for path in (data / "beam").glob("*/chat.json")):
        chat, at = Conversation("BEAM", folder.name), datetime(2024, 1, 1, tzinfo=UTC)
        for batch in _read(folder / "chat.json"):
            for turn in (turn for exchange in batch["turns"] for turn in exchange):
                if turn.get("time_anchor"):
                    at = _time(turn["time_anchor"], "%B-%d-%Y")
                text = re.sub(r"\s*->->\s*\S*\s*$", "", turn["content"])
                session = str(batch["batch_number"])
                chat.turns.append(Turn(str(turn["id"]), session, turn["role"], text, at))
        for kind, questions in _read(folder / "probing_questions.json").items():
            for one in questions if kind not in ("abstention", "summarization") else ():
                ids = one.get("source_chat_ids")
                newest = ids.get("updated_info") if isinstance(ids, dict) else None
                chat.ask(one["question"], kind.replace("_", " "), _flat(ids), _flat(newest))
        yield chat


def longmemeval(data, haystacks):
    """Each question's evidence turns, as further sessions of one of the chats in `haystacks`.

    The file has no haystack of its own. Questions go round the haystacks by kind, so that few
    alike share one. The figures cannot be compared with published ones.
    """
    chats = [Conversation("LongMemEval", chat.id, list(chat.turns)) for chat in haystacks]
    samples = _read(next((data / "longmemeval").glob("*.json")))
    answerable = [sample for sample in samples if not sample["abstention"]]
    for number, sample in enumerate(sorted(answerable, key=lambda one: one["question_type"])):
        chat, sessions = chats[number % len(chats)], []
        for s, session in enumerate(sample["evidence_sessions"]):
            name, at = f"{sample['question_id']}/{s}", _time(session["date"], "%Y/%m/%d (%a) %H:%M")
            turns = [
                Turn(f"{name}/{t}", name, turn["role"], turn["content"], at + timedelta(seconds=t))
                for t, turn in enumerate(session["turns"])
            ]
            chat.turns += turns
            sessions += [(at, [turn.id for turn in turns])] if turns else []
        kind = sample["question_type"].replace("-", " ")
        newest = max(sessions)[1] if kind == "knowledge update" and len(sessions) > 1 else ()
        chat.ask(sample["question"], kind, [one for _, ids in sessions for one in ids], newest)
    return chats


def conversations(data):
    chats = list(beam(data))
    return [*locomo(data), *chats, *longmemeval(data, chats)]


def cranfield(data):
    """The abstracts by id, and each query with the ids that are relevant to it."""
    folder = data / "cranfield"
    root = ElementTree.fromstring(f"<all>{(folder / 'cran.all.1400.xml').read_text()}</all>")
    texts = {doc.findtext("docno").strip(): " ".join(doc.findtext("text").split()) for doc in root}
    queries = [
        " ".join(t.text.split()) for t in ElementTree.parse(folder / "cran.qry.xml").iter("title")
    ]
    relevant = [set() for _ in queries]
    for line in (folder / "cranqrel.trec.txt").read_text().splitlines():
        position, _, document, grade = line.split()
        if int(grade) > 0:
            relevant[int(position) - 1].add(document)
    return {id: text for id, text in texts.items() if text}, list(
        zip(queries, relevant, strict=True)
    )


def xquad_languages(data):
    return sorted(path.suffixes[0][1:] for path in (data / "xquad").glob("xquad.*.json"))


def xquad(data, language):
    """The paragraphs by "article/paragraph", and each question with its paragraph's id."""
    texts, questions = {}, []
    for a, article in enumerate(_read(data / "xquad" / f"xquad.{language}.json")["data"]):
        for p, paragraph in enumerate(article["paragraphs"]):
            texts[f"{a}/{p}"] = paragraph["context"]
            questions += [(qa["question"], {f"{a}/{p}"}) for qa in paragraph["qas"]]
    return texts, questions
