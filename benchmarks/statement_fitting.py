"""Fits the weights that judge statements, and writes them into the package.

The sentences in `sentences/` are model-written and model-labelled:

    # health on_food        the labels of the lines that follow
    question => answer      an answer, after the question that it leans on
    old >> new              two statements, of which the second replaces the first
    old ~> new              the same, where the second has no word of a change
    old ++ new              two that look related, of which the second leaves the first standing
    statement ?? request    a request that needs the statement, and shares its subjects
    = car Golf, Polo        words for the blank {car}

"event" tells of its speaker and does not last, and "none" does neither. Three stages are fitted:
on a sentence's words, on its vector and that first judgement, and on pairs of sentences. Each is
fitted on judgements that come from the other folds, as those of a new sentence would.
"""

import random
import sys
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from threadkeep import LocalEmbedder
from threadkeep.memory.statements import topics
from threadkeep.memory.statements.cue_words import read_cues
from threadkeep.memory.statements.links import pair_inputs
from threadkeep.memory.statements.weights import (
    WORD_UNIT,
    Network,
    Weights,
    chance,
    sentence_inputs,
)
from threadkeep.memory.statements.words import Words
from threadkeep.models.embedders.model_files import MULTILINGUAL
from threadkeep.search import analyser, item_format
from threadkeep.search.ranking.calibration import Calibration

FOLDS, FILLINGS = 4, 4
LABELS = (*topics.LABELS, "pastes")
SHAPES = (
    *("{other}, {text}", "{text}, {other}", "{other} and {text}", "{text} so {other}"),
    *("{other}. {text}", "{text}. {other}", "{other} but anyway {text}", "{other} {text}"),
    *("{other} because {text}", "{other}, oh and {text}", "{text} - {other}", "{other} ({text})"),
    *("btw {text}", "{text} lol", "ugh {text}", "yeah so {text}", "{text} tbh", "Well, {text}"),
    *("no, {text}", "{text} by the way", "I should mention that {text}", "{text}, as it happens"),
)
# The subject of the requests that need a topic.
NEEDED_FOR = {
    "diet": "on_food",
    "instruction": "on_writing",
    "home": "on_nearby",
    "work": "on_career",
    "people": "on_family",
    "partner": "on_romance",
    "pets": "on_animals",
    "gear": "on_tech",
    "transport": "on_driving",
    "money": "on_spending",
    "routine": "on_schedule",
    "plan": "on_schedule",
    "health": "on_medicine",
}
ONE_AT_A_TIME = {"home", "work", "partner", "transport"}
OTHERS_PER_PAIR = 30


class Example(NamedTuple):
    text: str
    question: str
    labels: frozenset[str]
    fold: int
    language: str
    replaces: bool = False
    """Whether it replaces the example before it."""
    beside: bool = False
    """Whether it only seems to. It may still be news of another change."""
    number: int = 0
    """Its place among the written ones, which its varied forms keep."""


def filled(line, lists):
    """A line with its blanks filled in several ways. {car} and {car2} get different cars."""
    draw, used = random.Random(line), [name for name in lists if f"{{{name}" in line]
    for _ in range(FILLINGS if used else 1):
        words = {}
        for name in used:
            words[name], words[f"{name}2"] = draw.sample(lists[name], 2)
        yield line.format_map(words) if used else line


def written():
    lists = {}
    for path in sorted(Path(__file__).with_name("sentences").glob("*.txt")):
        for place, line in enumerate(path.read_text("utf-8").splitlines()):
            if line.startswith("#"):
                labels = frozenset(line[1:].split())
                labels |= {"lasting"} if labels & set(topics.TOPICS) else set()
                labels |= set() if "none" in labels else {"tells"}
            elif line.startswith("= "):
                name, _, listed = line[2:].partition(" ")
                lists[name] = listed.split(", ")
            elif line and not line.startswith("//"):
                # Translations of one sentence have one place in their files, and share a fold.
                english = read_cues(line).language == "en"
                fold = (zlib.crc32(line.encode()) if english else place) % FOLDS
                for whole in filled(line, lists):
                    yield from read(whole, labels, fold)


def read(line, labels, fold):
    line, _, request = line.partition(" ?? ")
    mark = next((mark for mark in (" ++ ", " ~> ") if mark in line), " >> ")
    beside = mark == " ++ "
    for later, said in enumerate(line.split(mark)):
        question, _, text = said.rpartition(" => ")
        relation = bool(later) and not beside, bool(later) and beside
        own = labels | {"change"} if later and mark == " >> " else labels
        yield Example(text, question, own, fold, read_cues(line).language, *relation)
    if request:
        subjects = labels & set(topics.SUBJECTS) | {"none"}
        yield Example(request, "", subjects, fold, read_cues(request).language)


def varied(examples):
    """The English ones again, amid filler or idle words from their own fold."""
    english = [one for one in examples if one.language == "en" and not one.question]
    english = [one for one in english if not one.labels & {"pastes", "own"}]
    idle = [[e for e in english if e.fold == n and "lasting" not in e.labels] for n in range(FOLDS)]
    for one in english:
        pick = random.Random(one.text).choice
        for _ in range(2):
            other, shape = pick(idle[one.fold]), pick(SHAPES)
            text = shape.format(text=one.text.rstrip(".!?"), other=other.text.rstrip(".!?"))
            if one.fold == len(text) % FOLDS:
                text = f"{pick(idle[one.fold]).text.rstrip('.!?')} and {text}"
            last = other if shape.endswith("{other}") else one
            labels = one.labels | (other.labels & {"tells"} if "other" in shape else set())
            yield one._replace(text=text + "?" * last.text.endswith("?"), labels=labels)


def restyled(one):
    """With or without its last mark, which must say nothing about its labels."""
    if one.text.endswith(("?", "？")) or one.language in ("zh", "ja"):
        return one
    is_request = "none" in one.labels and not one.labels.isdisjoint(topics.SUBJECTS)
    ending = random.Random(one.text).choice(["", "?" if is_request else "", ".", "."])
    return one._replace(text=one.text.rstrip(".") + ending)


def targets(examples):
    """Each example's labels, and how much each counts."""
    y, known = np.zeros((2, len(examples), len(LABELS)), np.float32)
    for row, one in enumerate(examples):
        implied = {NEEDED_FOR[topic] for topic in one.labels & NEEDED_FOR.keys()}
        y[row] = [label in one.labels or label in implied for label in LABELS]
        known[row, : topics.TELLS + 1] = "own" not in one.labels
        known[row, topics.CHANGE] *= not one.beside
        named = not one.labels.isdisjoint(topics.SUBJECTS)
        known[row, topics.OF_SUBJECTS] = 1 if named else 0.03
        known[row, -1] = 1 if one.labels & {"pastes", "own"} else 0.15 * ("tells" in one.labels)
    # A rare label would otherwise never be likely.
    for rare, weight in ((topics.OF_TOPICS, 1.5), (topics.OF_SUBJECTS, 3)):
        known[:, rare][y[:, rare] > 0] = weight
    return y, known


def features(one):
    asked = read_cues(one.question) if one.question else None
    return topics.features(read_cues(one.text), one.text.endswith(("?", "？")), asked)


def fit_words(rows, y, known, rates, epochs=5):
    """Logistic regressions by AdaGrad, with some of each sentence's features left out each time."""
    draw = np.random.default_rng(0)
    weights, squares = np.zeros((2, len(rates), y.shape[1]), np.float32)
    for _ in range(epochs):
        for batch in np.array_split(draw.permutation(len(rows)), len(rows) // 64):
            used, columns = np.unique(np.concatenate([rows[n] for n in batch]), return_inverse=True)
            x = np.zeros((len(batch), len(used)), np.float32)
            places = np.arange(len(batch)).repeat([len(rows[n]) for n in batch])
            x[places, columns] = (draw.random(len(columns)) > 0.25) / 0.75
            x[:, 0] = 1
            gradient = x.T @ ((chance(x @ weights[used]) - y[batch]) * known[batch])
            squares[used] += gradient**2
            weights[used] -= rates[used, None] * gradient / np.sqrt(squares[used] + 1)
    return weights


def fit_network(x, y, known, width, epochs, dropout):
    """By Adam with weight decay, and a rate that falls to nothing."""
    draw, inputs, labels = np.random.default_rng(0), x.shape[1], y.shape[1]
    share = y.mean(axis=0)
    start = (
        *(draw.normal(0, inputs**-0.5, (inputs, width)), np.zeros(width)),
        *(np.zeros((width, labels)), np.zeros((inputs, labels)), np.log(share / (1 - share))),
    )
    net = Network(*(part.astype(np.float32) for part in start))
    means, squares = ([np.zeros_like(part) for part in net] for _ in range(2))
    batches = [b for _ in range(epochs) for b in np.array_split(draw.permutation(len(x)), 100)]
    for step, batch in enumerate(batches, 1):
        seen = x[batch] * (draw.random((len(batch), inputs), np.float32) >= dropout) / (1 - dropout)
        layer = np.maximum(seen @ net.hidden + net.hidden_bias, 0)
        odds = layer @ net.output + seen @ net.direct + net.bias
        error = (chance(odds) - y[batch]) * known[batch] / len(batch)
        back = error @ net.output.T * (layer > 0)
        gradients = (seen.T @ back, back.sum(0), layer.T @ error, seen.T @ error, error.sum(0))
        rate = 0.006 * (1 - step / len(batches))
        for part, gradient, mean, square in zip(net, gradients, means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += max(0.01, 1 / step) * (gradient**2 - square)
            part -= rate * (mean / (np.sqrt(square) + 1e-7) + 0.2 * (part.ndim > 1) * part)
    return net


def may_replace(old, new):
    """Whether two unrelated examples could be an old and a new value, and so teach nothing."""
    both = old.labels & new.labels
    on_same = "change" in new.labels and both & {*topics.SUBJECTS, "diet"}
    return bool(
        both & ONE_AT_A_TIME or (on_same and both & set(topics.TOPICS) - {"taste", "health"})
    )


def pairs(examples, vectors):
    """The rows of an earlier and a later example, and whether the second replaces the first.

    The counterexamples are written ones, chance pairs, pairs on one topic, the closest pairs, and
    repeats.
    """
    draw, forms, alike = random.Random(0), {}, {}
    for row, one in enumerate(examples):
        forms.setdefault(one.number, []).append(row)
        for group in ("any", *one.labels & set(topics.TOPICS)):
            alike.setdefault((one.language, group), []).append(row)
    found, others = [], []
    for number, rows in forms.items():
        if (one := examples[rows[0]]).replaces:
            earlier, topic = forms[number - 1], min(one.labels & set(topics.TOPICS))
            found += [(old, new, True) for old, new in zip(earlier, rows, strict=False)]
            for count in range(OTHERS_PER_PAIR):
                other = draw.choice(alike[one.language, "any" if count % 5 else topic])
                others += [(other, draw.choice(rows)), (draw.choice(earlier), other)]
        elif one.beside:
            found += [(old, new, False) for old, new in zip(forms[number - 1], rows, strict=False)]
        elif "change" not in one.labels:
            found.append((draw.choice(rows), draw.choice(rows), False))
    written = np.array([rows[0] for rows in forms.values() if vectors[rows[0]].any()])
    closest = np.argpartition(-vectors[written] @ vectors[written].T, 4, axis=1)[:, :4]
    others += zip(written.repeat(4), written[closest].ravel(), strict=True)
    for old, new in others:
        apart = abs(examples[old].number - examples[new].number) > 2 * FILLINGS
        if apart and not may_replace(examples[old], examples[new]):
            found.append((old, new, False))
    return map(np.array, zip(*found, strict=True))


def shared_words(examples, old, new):
    """Words are as rare as in a history of a few hundred statements."""
    terms = (analyser.term_counts(f"{one.question} {one.text}").items() for one in examples)
    packed = [np.array(list(some), item_format.TERM_TYPE).tobytes() for some in terms]
    shared = np.zeros((2, len(old)), np.float32)
    order = np.random.default_rng(0).permutation(len(old))
    for some in np.array_split(order, len(old) // 100):
        words = Words([packed[row] for row in (*old[some], *new[some])])
        shared[:, some] = [m.diagonal(len(some)) for m in words.shared_with(np.arange(len(some)))]
    return shared.T


def fit_pairs(name, x, y, fold):
    y = y[:, None].astype(np.float32)

    def fit(rows):
        return fit_network(x[rows], y[rows], np.ones_like(y[rows]), 48, 30, 0)

    print(f"{name}: F1 {f1(fit(fold > 0).odds(x[fold == 0]), y[fold == 0])[0]}")
    return fit(fold >= 0)


def f1(odds, y, known=1):
    said, y = (odds > 0) * (known >= 1), y * (known >= 1)
    return (2 * (said * y).sum(0) / (said.sum(0) + y.sum(0) + 1e-9)).round(2)


def judge_by_words(examples, written_count, y, known, fold):
    """The row of each feature, their weights, and each example's odds by the other folds."""
    each = [features(one) for one in examples]
    counts = Counter(name for some in each[:written_count] for name in some)
    names = sorted(name for name, count in counts.items() if count > (" " in name))
    numbers = {name: number for number, name in enumerate(names)}
    rows = [np.array(sorted(numbers[name] for name in some if name in numbers)) for some in each]
    # A cue stands for many words, so it may weigh more.
    rates = np.array([0.3 if name[:4] == "cue:" or not name else 0.2 for name in names], np.float32)
    odds = np.zeros_like(y)
    for out in (fold == number for number in range(FOLDS)):
        fitted = fit_words([rows[n] for n in (~out).nonzero()[0]], y[~out], known[~out], rates)
        odds[out] = [fitted[rows[n]].sum(axis=0) for n in out.nonzero()[0]]
    words = (fit_words(rows, y, known, rates) / WORD_UNIT).round().clip(-127, 127).astype(np.int8)
    return numbers, words, odds


def judge_by_vectors(embedder, examples, among, by_words, y, known, fold):
    """The vectors of the examples `among`, a network, and their odds by the other folds."""
    texts = [f"{examples[n].question} {examples[n].text}".strip() for n in among.nonzero()[0]]
    embedded = embedder.embed(texts)
    vectors = np.zeros((len(y), embedded.shape[1]), np.float32)
    vectors[among] = embedded
    x, odds = sentence_inputs(vectors, by_words[:, :-1]), by_words.copy()
    dropout = np.array([0.5] * vectors.shape[1] + [0.1] * len(topics.LABELS), np.float32)

    def fit(some):
        return fit_network(x[some], y[some, :-1], known[some, :-1], 96, 20, dropout)

    for out in (fold == number for number in range(FOLDS)):
        odds[out & among, :-1] = fit(~out & among).odds(x[out & among])
    return vectors, fit(among), odds


def main(multilingual=MULTILINGUAL):
    """`multilingual` may name a folder that holds an export of that model."""
    plain = [one._replace(number=number) for number, one in enumerate(written())]
    examples = [restyled(one) for one in (*plain, *varied(plain))]
    y, known = targets(examples)
    fold = np.array([one.fold for one in examples])
    english = np.array([one.language == "en" for one in examples])
    as_written = np.arange(len(examples)) < len(plain)

    numbers, words, by_words = judge_by_words(examples, len(plain), y, known, fold)
    given = (by_words, y, known, fold)
    vectors, sentence, by_vectors = judge_by_vectors(LocalEmbedder(), examples, english, *given)
    _, in_any_language, by_multilingual = judge_by_vectors(
        LocalEmbedder(multilingual), examples, as_written, *given
    )
    print("F1 in English by words and with vectors, then in other languages")
    stages = [(by_words, english), (by_vectors, english)]
    stages += [(by_words, ~english), (by_multilingual, ~english)]
    for row in zip(LABELS, *(f1(o[some], y[some], known[some]) for o, some in stages), strict=True):
        print(*row)

    old, new, replaces = pairs(examples, vectors)
    shared, first, second = shared_words(examples, old, new), chance(by_words), chance(by_vectors)
    closeness = Calibration().english.closeness((vectors[old] * vectors[new]).sum(axis=1))
    some = english[old] & english[new]
    with_vectors = pair_inputs(second[old, :-1], second[new, :-1], shared, closeness)[some]
    without = pair_inputs(first[old, :-1], first[new, :-1], shared, None)
    pair = fit_pairs("pairs with vectors", with_vectors, replaces[some], fold[new][some])
    pair_by_words = fit_pairs("pairs by words", without, replaces, fold[new])
    Weights(numbers, words, sentence, in_any_language, pair, pair_by_words).save()


if __name__ == "__main__":
    main(*sys.argv[1:])
