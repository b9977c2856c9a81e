from .calibration import Calibration, calibrate
from .candidates import Table, match
from .query import RELEVANT, Query
from .ranker import Mode, Ranked, rank

__all__ = [
    "RELEVANT",
    "Calibration",
    "Mode",
    "Query",
    "Ranked",
    "Table",
    "calibrate",
    "match",
    "rank",
]
