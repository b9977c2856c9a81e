"""Applies a server's retention period for as long as it runs."""

import logging
from datetime import timedelta

from threadkeep.store.app import Store
from threadkeep.threads import sleep

_LONGEST_PAUSE, _SHORTEST_PAUSE = 3600.0, 1.0
_log = logging.getLogger("threadkeep")


def keep_expiring(store: Store, age: timedelta) -> None:
    """Expire now and then every hour, or more often for a short period, until cancelled."""
    pause = min(max(age.total_seconds() / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)
    while True:
        try:
            if (report := store.expire(age)).messages:
                _log.info("Expired %d messages of %d sessions.", report.messages, report.sessions)
        except Exception:  # Retention must outlive any one failure.
            _log.exception("Retention failed, and will be tried again.")
        sleep(pause)
