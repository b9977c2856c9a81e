"""A conversation as the ranker's table, with no database, so that signals can be read out."""

from collections import defaultdict

import numpy as np

from threadkeep.memory.turn_index import gets_vector
from threadkeep.search import item_format, ranking
from threadkeep.values import to_micros

NOTHING = np.empty(0, np.int32), np.empty(0, np.int32)


class TurnTable:
    def __init__(self, turns, embed):
        described = [item_format.describe(turn.text, turn.role, turn.name) for turn in turns]
        vectors = np.array(
            [embed(item_format.passages(t.text, "turn", t.role)).sum(0) for t in turns]
        )
        self.vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        self.vectors[[not gets_vector(turn.role, turn.text) for turn in turns]] = 0
        postings = defaultdict(list)
        for row, description in enumerate(described):
            for term, count in description.terms.items():
                postings[term].append((row, count))
        postings = {term: tuple(np.array(p, np.int32).T.copy()) for term, p in postings.items()}
        groups = np.unique([turn.session for turn in turns], return_inverse=True)[1]
        rows, joined = np.arange(len(turns)), groups[1:] == groups[:-1]
        lengths = np.array([sum(description.terms.values()) for description in described])
        self.columns = {
            "vectors": self.vectors.__getitem__,
            "postings": lambda term: postings.get(term, NOTHING),
            "size": len(turns),
            "mean_length": lengths.mean(),
            "kinds": np.zeros(len(turns), np.uint8),
            "lengths": lengths,
            "at": np.array([to_micros(turn.at) for turn in turns]),
            "traits": np.array([description.traits for description in described]),
            "speakers": np.array([description.speaker for description in described]),
            "importance": np.full(len(turns), 0.5),
            "groups": groups,
            "previous": np.where(np.append(False, joined), rows - 1, rows),
            "following": np.where(np.append(joined, False), rows + 1, rows),
        }

    def table(self, query_vector):
        cosines = None if query_vector is None else self.vectors @ query_vector
        return ranking.Table(cosines=cosines, **self.columns)
