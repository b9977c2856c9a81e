"""Erasing what is old."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter
from pydantic import Field

from threadkeep.server.access import ADMIN_ONLY, Serving
from threadkeep.server.parameters import Body
from threadkeep.server.records import RecordRoute
from threadkeep.store.transfer.reports import ExpiryReport

router = APIRouter(prefix="/api", tags=["retention"], route_class=RecordRoute)


class Expiry(Body):
    days: Annotated[float, Field(ge=0, le=36_500, strict=True)]
    """What was said longer ago than this is erased."""
    dry_run: Annotated[bool, Field(strict=True)] = False
    """Only count."""


@router.post("/expire", dependencies=ADMIN_ONLY)
async def expire(service: Serving, body: Expiry) -> ExpiryReport:
    """Erase every user's old messages, with all that was made from them."""
    return await service.store.aexpire(timedelta(days=body.days), dry_run=body.dry_run)
