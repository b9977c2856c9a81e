"""Fits the ranker's weights for conversations, and prints them for `search/ranking/ranker.py`.

The loss is the cross-entropy of a softmax over each question's candidates, with a ridge penalty.
LoCoMo and BEAM each have a fixed share of it, and every question counts alike within its set.
One set of weights is fitted with the default embedder, and one for keywords alone.
"""

import time

import numpy as np

from benchmarks import datasets, harness
from benchmarks.tables import TurnTable
from threadkeep.search.ranking import Calibration, Query, candidates, ranker

SHARES = {"LoCoMo": 0.6, "BEAM": 0.4}
RIDGE = 1e-3
FOLDS = 5


def examples(chat, embed):
    """For each question, with vectors and without: its signals and each candidate's label."""
    turns, found = TurnTable(chat.turns, embed), []
    for question in chat.questions:
        query, pair = Query.parse(question.text, time.time_ns() // 1000), []
        for scale in (getattr(Calibration(), query.language), None):
            table = turns.table(embed([question.text])[0] if scale else None)
            picked = candidates.pick(query, table, 10, scale.trust / scale.span if scale else 0)
            labels = np.array([chat.turns[row].id in question.evidence for row in picked.rows])
            read = labels.any() and ranker.Reading(query, table, picked, scale)
            measured = read.add_signals() if read else {}
            pair.append((measured, labels / len(question.evidence)))
        found.append(pair)
    return found


def fit(chats):
    """Weights from pairs of a conversation and its `examples`."""
    chats = [(chat, found) for chat, found in chats if chat.source in SHARES]
    counts = {name: sum(len(found) for c, found in chats if c.source == name) for name in SHARES}
    shared = [(SHARES[c.source] / counts[c.source], pair) for c, found in chats for pair in found]
    full, bare = (_solve([(share, *pair[way]) for share, pair in shared], way) for way in (0, 1))
    return {name: (round(full[name], 2), round(bare.get(name, 0.0), 2)) for name in full}


def _solve(questions, way):
    """Newton's method. The signals with chosen weights enter as a fixed offset."""
    questions = [(share, measured, labels) for share, measured, labels in questions if measured]
    names = sorted({name for _, measured, _ in questions for name in measured} - set(ranker.CHOSEN))
    shape = len(questions), max(len(labels) for _, _, labels in questions)
    x, offset, target = np.zeros((*shape, len(names))), np.full(shape, -np.inf), np.zeros(shape)
    for q, (share, measured, labels) in enumerate(questions):
        size = len(labels)
        offset[q, :size], target[q, :size] = 0, labels * share
        for name, values in measured.items():
            if name in ranker.CHOSEN:
                offset[q, :size] += ranker.CHOSEN[name][way] * values
            else:
                x[q, :size, names.index(name)] = values
    flat, mass, w = x.reshape(-1, len(names)), target.sum(1, keepdims=True), np.zeros(len(names))
    for _ in range(40):
        merits = x @ w + offset
        odds = np.exp(merits - merits.max(1, keepdims=True))
        odds /= odds.sum(1, keepdims=True)
        expected, weighted = (odds[:, None] @ x)[:, 0], (odds * mass).reshape(-1, 1)
        gradient = (weighted.ravel() - target.ravel()) @ flat + RIDGE * w
        hessian = (flat * weighted).T @ flat - (expected * mass).T @ expected
        step = np.linalg.solve(hessian + RIDGE * np.eye(len(names)), gradient)
        w -= step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-3:
            break
    return dict(zip(names, w.tolist(), strict=True))


def folds(chats):
    """The fold of each conversation, by source and id. A haystack shares its chat's fold."""
    ids = {chat.source: sorted(c.id for c in chats if c.source == chat.source) for chat in chats}
    return {(chat.source, chat.id): ids[chat.source].index(chat.id) % FOLDS for chat in chats}


def main():
    from benchmarks.embedding import RememberingEmbedder

    data = harness.arguments(__doc__).parse_args().data
    with RememberingEmbedder() as embedder:
        chats = [*datasets.locomo(data), *datasets.beam(data)]
        fitted = fit([(chat, examples(chat, embedder.embed)) for chat in chats])
    for name, pair in fitted.items():
        print(f'    "{name}": {pair},')


if __name__ == "__main__":
    main()
