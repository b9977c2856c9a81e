"""Chooses the statements and facts that every request carries, by what it costs to miss them."""

import heapq
import math
from collections.abc import Collection

import numpy as np

from threadkeep.memory.statements import topics
from threadkeep.memory.statements.changes import Changes
from threadkeep.memory.statements.table import Table
from threadkeep.search.periods import DAY
from threadkeep.search.scan import Array

LABEL_CHARACTERS = 18
"""What an item's number and date add to its text."""

# For each topic: what its first item is worth, and the share of that which each further one keeps.
_WORTH = {
    "health": (12.0, 0.97),
    "diet": (6.0, 0.8),
    "instruction": (5.0, 0.88),
    "identity": (3.0, 0.8),
    "home": (3.5, 0.6),
    "work": (3.5, 0.65),
    "people": (3.0, 0.8),
    "partner": (3.0, 0.6),
    "pets": (2.5, 0.6),
    "transport": (2.0, 0.6),
    "gear": (1.6, 0.75),
    "money": (2.0, 0.6),
    "routine": (1.5, 0.85),
    "taste": (2.8, 0.97),
    "plan": (2.0, 0.7),
}
_FIRST, _KEPT = np.array([_WORTH[topic] for topic in topics.TOPICS], np.float32).T
# The chance of lasting from which a statement may enter, and the least that one is worth.
_LASTS, _LEAST_WORTH = 0.45, 0.15
# The share of its worth that a statement keeps once it has surely been replaced.
_REPLACED = 0.25
# From this many rooms full of candidates on, an item must be worth this much for each further
# factor of e. From this many items of one topic on, each is worth less.
_CROWDED, _FLOOR, _MANY = 3, 2.0, 45
_USUAL_CHARACTERS = 90
_LARGEST_GROUP = 4
_CONSTRAINTS = [topics.TOPICS.index(name) for name in ("health", "diet", "instruction")]
# However crowded a history, a sure constraint gets in, and the surest word on who and where.
_HIGHEST_FLOORS = [
    {"health": 6.0, "diet": 3.5, "instruction": 2.8, "identity": 2.2, "home": 2.4, "work": 2.4}.get(
        topic, math.inf
    )
    for topic in topics.TOPICS
]
_UNDATED_PLAN_DAYS = 30
_MOST_TRIED = 150
_PREPARED = 4


def worth(table: Table, now: int) -> tuple[Array, Array]:
    """What each row is worth in a profile, or 0 if it has no place there; and its main topic."""
    chances, facts = table.chances, table["entry"] == 0
    by_topic = chances[: len(topics.TOPICS)] ** 1.5 * _FIRST[:, None]
    fresh = (table["due_end"] == 0) & (table["at"] > now - _UNDATED_PLAN_DAYS * DAY)
    over = (chances[topics.PLAN] > 0.5) & ~fresh & (table["due_end"] <= now) & ~facts
    by_topic[topics.PLAN] *= ~over
    topic, value = by_topic.argmax(axis=0), by_topic.max(axis=0)
    lasting = np.maximum(chances[topics.LASTING], chances[_CONSTRAINTS].max(axis=0))
    # A constraint that may be one is worth its few characters.
    belongs = (lasting >= _LASTS) | ((chances[topics.HEALTH] > 0.3) & (lasting > 0.2))
    belongs |= chances[_CONSTRAINTS].max(axis=0) > 0.45
    belongs &= ~over | (topic == topics.HEALTH)
    value = np.maximum(value, _LEAST_WORTH) * lasting**2 * chances[topics.TELLS]
    value = np.where(
        chances[topics.HEALTH] > 0.5, np.maximum(value, _FIRST[topics.HEALTH] * lasting / 3), value
    )
    value = np.where(facts, np.maximum(value, 2.5) * (0.5 + table["importance"] / 100), value)
    brevity = np.sqrt(
        _USUAL_CHARACTERS / np.maximum(table.sizes + LABEL_CHARACTERS, _USUAL_CHARACTERS)
    )
    return value * brevity * (belongs | facts) * table["judged"], topic


def by_worth(table: Table, among: Array, now: int) -> list[int]:
    """The rows that a profile with more room could hold, the best first."""
    value = worth(table, now)[0] * among
    return [int(row) for row in value.argsort()[: -_MOST_TRIED - 1 : -1] if value[row]]


def choose(
    changes: Changes,
    pinned: list[int],
    excluded: Collection[int],
    room: int,
    now: int,
) -> list[int]:
    """The profile's rows in order. An old value comes after whatever may replace it."""
    table = changes.table
    value, topic = worth(table, now)
    rows = (changes.visible & (value > 0)).nonzero()[0]
    rows = rows[np.lexsort((table["at"][rows], value[rows]))[::-1]]
    # Each topic offers its best, so that a crowd in one cannot hide the others.
    queues = [
        [(-float(value[row]), -int(table["at"][row]), row, False) for row in some.tolist()]
        for some in (rows[topic[rows] == n][:_MOST_TRIED] for n in range(len(topics.TOPICS)))
    ]
    chosen: dict[int, None] = {}
    # Of three tastes, each matters. Of three hundred, the request must say which.
    counts = np.bincount(topic[rows], table.chances[topic[rows], rows], len(queues))
    share = np.minimum(_MANY / np.maximum(counts, 1), 1).tolist()
    share[topics.HEALTH] = 1.0
    # The more there is to choose from, the more of it is mistaken for lasting.
    crowding = (table.sizes[rows].sum() + LABEL_CHARACTERS * len(rows)) / max(room, 1)
    floor = _FLOOR * math.log(max(crowding / _CROWDED, 1))
    floors = np.minimum(floor, _HIGHEST_FLOORS).tolist()
    barred = {changes.newest(row) for row in excluded} | {*excluded}

    def add(group: list[int], at_any_cost: bool = False) -> bool:
        nonlocal room
        new = [row for row in group if row not in chosen]
        cost = int(table.sizes[new].sum()) + LABEL_CHARACTERS * len(new)
        if not at_any_cost and (cost > room or not barred.isdisjoint(new)):
            return False
        room -= cost
        chosen.update(dict.fromkeys(new))
        return bool(new)

    for row in pinned:
        add(
            changes.with_later(row, 2 * _LARGEST_GROUP) or changes.with_nearest(row),
            at_any_cost=True,
        )
    for _ in range(_MOST_TRIED):
        offers = [(queue[0][0] * share[n], n) for n, queue in enumerate(queues) if queue]
        offers = [(negative, n) for negative, n in offers if -negative >= floors[n]]
        if not offers or room < 2 * LABEL_CHARACTERS:
            break
        number = min(offers)[1]
        negative, age, row, demoted = heapq.heappop(queues[number])
        if table.sizes[row] + LABEL_CHARACTERS > room:
            continue
        if not changes.is_prepared(row):
            changes.prepare([row, *(one[2] for queue in queues for one in queue[:_PREPARED])])
        if (row := changes.newest(row)) in chosen:
            continue
        if not demoted and number != topics.HEALTH and any(one.sure for one in changes.after(row)):
            heapq.heappush(queues[number], (negative * _REPLACED, age, row, True))
            continue
        group = changes.with_later(row, _LARGEST_GROUP)
        if group is None and number == topics.HEALTH:  # It must go, so only the nearest go with it.
            group = changes.with_nearest(row)
        if (
            group
            and number != topics.HEALTH
            and -negative * share[number] < floors[number] * len(group) ** 0.5
        ):
            continue
        if group and add(group):
            share[number] *= float(_KEPT[number])
    return list(chosen)
