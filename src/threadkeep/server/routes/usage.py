"""Usage, cost and metrics."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import AwareDatetime
from starlette.responses import PlainTextResponse, Response

from threadkeep.server.access import ADMIN_ONLY, View
from threadkeep.server.records import RecordRoute
from threadkeep.store.usage import UsageReport

router = APIRouter(tags=["usage"], route_class=RecordRoute)

Moment = Annotated[
    date | AwareDatetime | None, Query(description="A time, or a day's start in UTC.")
]


@router.get("/api/usage")
def get_usage(view: View, since: Moment = None, until: Moment = None) -> UsageReport:
    """Tokens and cost from `since` up to `until`. An admin who names no user gets everyone's."""
    return view.usage(since=since, until=until)


@router.get("/metrics", dependencies=ADMIN_ONLY, response_class=PlainTextResponse)
def get_metrics(request: Request) -> Response:
    """Metrics in Prometheus's text format. They hold nothing of any user."""
    return PlainTextResponse(
        request.app.state.metrics.text(), media_type="text/plain; version=0.0.4"
    )
