"""Chooses the statements and facts that every request carries, by what it costs to miss them."""

import math
from collections.abc import Collection

import numpy as np

from threadkeep.memory.statements import topics
from threadkeep.memory.statements.changes import Changes
from threadkeep.memory.statements.table import LABEL_CHARACTERS, Table
from threadkeep.search.periods import DAY
from threadkeep.search.scan import Array

# For each topic: what its first item is worth, and the share of that which each further one keeps.
_WORTH = {
    "health": (12.0, 0.97),
    "diet": (6.0, 0.8),
    "instruction": (5.0, 0.88),
    "identity": (3.0, 0.8),
    "home": (4.0, 0.65),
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
# The chance of lasting from which a statement may enter, and that of lasting and being on health.
_LASTS, _MAY_BE_HEALTH = 0.45, 0.2
_LEAST_WORTH, _WORTH_OF_FACT = 0.15, 2.5
# The share of its worth that a statement keeps once it has surely been replaced.
_REPLACED = 0.25
# From this many rooms full of candidates on, an item must be worth this much for each further
# factor of e, up to a limit. The room that is left over goes to what the request asks about.
_CROWDED, _FLOOR, _HIGHEST_FLOOR = 2, 1.5, 2.5
# Of three tastes, each matters. Of more than this, the request must say which.
_MANY = 45
_USUAL_CHARACTERS = 90
_UNDATED_PLAN_DAYS = 30
_MOST_TRIED = 150


def worth(table: Table, now: int) -> tuple[Array, Array]:
    """What each row is worth in a profile, or 0 if it has no place there; and its main topic."""
    chances, facts = table.chances, table["entry"] == 0
    by_topic = chances[topics.OF_TOPICS] ** 1.5 * _FIRST[:, None]
    fresh = (table["due_end"] == 0) & (table["at"] > now - _UNDATED_PLAN_DAYS * DAY)
    over = (chances[topics.PLAN] > 0.5) & ~fresh & (table["due_end"] <= now) & ~facts
    by_topic[topics.PLAN] *= ~over
    lasting = chances[topics.LASTING]
    by_topic = (by_topic + _LEAST_WORTH) * lasting**2
    # A risk to health is worth its few characters even when it is in doubt.
    health = chances[topics.HEALTH] * lasting
    by_topic[topics.HEALTH] = health * _FIRST[topics.HEALTH] * (health > _MAY_BE_HEALTH)
    topic, value = by_topic.argmax(axis=0), by_topic.max(axis=0)
    belongs = ((lasting >= _LASTS) & ~over) | (health > _MAY_BE_HEALTH) | facts
    value[facts] = (np.maximum(value, _WORTH_OF_FACT) * (0.5 + table["importance"] / 100))[facts]
    brevity = np.sqrt(_USUAL_CHARACTERS / np.maximum(table.sizes, _USUAL_CHARACTERS))
    brevity[topic == topics.HEALTH] = 1
    return value * brevity * belongs * table["judged"], topic


def by_worth(table: Table, among: Array, now: int) -> list[int]:
    """The rows that a profile with more room could hold, the best first."""
    value = worth(table, now)[0] * among
    return [int(row) for row in value.argsort()[: -_MOST_TRIED - 1 : -1] if value[row]]


def choose(
    changes: Changes, pinned: list[int], excluded: Collection[int], room: int, now: int
) -> list[int]:
    """The profile's rows in order. An old value comes after whatever may replace it."""
    costs = changes.table.costs
    chosen = dict.fromkeys(one for row in pinned for one in changes.with_later(row))
    barred = {changes.newest(row) for row in excluded} | {*excluded}
    candidates = _candidates(changes, room, now)
    room -= sum(costs[row] for row in chosen)
    for row in candidates:
        if room < 2 * LABEL_CHARACTERS:
            break
        new = [one for one in changes.with_later(row) if one not in chosen]
        if (cost := sum(costs[one] for one in new)) <= room and barred.isdisjoint(new):
            room -= cost
            chosen.update(dict.fromkeys(new))
    return list(chosen)


def _candidates(changes: Changes, room: int, now: int) -> list[int]:
    """The rows that are worth a place, the best first, with repeats collapsed into the newest."""
    table = changes.table
    value, topic = worth(table, now)
    rows = (changes.visible & (value > 0)).nonzero()[0]
    # The more there is to choose from, the more of it is mistaken for lasting.
    crowding = table.sizes[rows].sum() / max(room, 1)
    floor = min(_FLOOR * math.log(max(crowding / _CROWDED, 1)), _HIGHEST_FLOOR)
    tastes = rows[topic[rows] == topics.TASTE]
    value[tastes] *= _MANY / max(table.chances[topics.TASTE, tastes].sum(), _MANY)
    # Only the best can get in, so only they are checked for repeats and changes.
    best = _in_order(table, rows, value, topic, floor / 2)[:_MOST_TRIED]
    changes.prepare(best)
    rows = np.array(list(dict.fromkeys(map(changes.newest, best))), int)
    value[[r for r in rows.tolist() if topic[r] != topics.HEALTH and changes.is_replaced(r)]] *= (
        _REPLACED
    )
    return _in_order(table, rows, value, topic, floor)


def _in_order(table: Table, rows: Array, value: Array, topic: Array, floor: float) -> list[int]:
    """Each further item on a topic counts for less, so that a crowd in one hides no other."""
    rows = rows[np.lexsort((-table["at"][rows], -value[rows], topic[rows]))]
    place = np.arange(len(rows)) - topic[rows].searchsorted(topic[rows])
    counts = value[rows] * _KEPT[topic[rows]] ** place
    order = (-counts).argsort(kind="stable")
    found: list[int] = rows[order[counts[order] >= floor]].tolist()
    return found
