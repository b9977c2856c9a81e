"""The versioned files of a session, a user or the app."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query
from starlette.responses import Response

from threadkeep.artifacts import ArtifactInfo, Artifacts
from threadkeep.server import downloads, shapes
from threadkeep.server.access import View
from threadkeep.server.parameters import BYTES, PAGE, After, Limit, Upload, Version, Words
from threadkeep.server.problems import existing
from threadkeep.server.records import RecordRoute
from threadkeep.server.shapes import Listing
from threadkeep.store.finding import filtered

router = APIRouter(prefix="/api", tags=["artifacts"], route_class=RecordRoute)


async def _artifacts(
    view: View,
    session_id: Annotated[str | None, Query(description="For a session's own.")] = None,
) -> Artifacts:
    return (view if session_id is None else view.session(session_id)).artifacts


Owned = Annotated[Artifacts, Depends(_artifacts)]


@router.get("/artifacts")
def list_artifacts(
    artifacts: Owned, q: Words = "", limit: Limit = PAGE, after: After = None
) -> Listing[ArtifactInfo]:
    """The latest version of each artifact, by name."""
    return shapes.listing(filtered(artifacts.list, lambda file: [file.name], q, limit, after))


@router.post("/artifacts", openapi_extra={"requestBody": BYTES})
def save_artifact(
    artifacts: Owned, data: Upload, name: str, mime_type: str | None = None
) -> ArtifactInfo:
    """Store the request's body as a new version. The type follows the name unless given."""
    return artifacts.save(name, data, mime_type=mime_type)


@router.get("/artifact", response_class=Response, responses={200: BYTES})
def download_artifact(artifacts: Owned, name: str, version: Version = None) -> Response:
    """A version's bytes, always as a download."""
    info = existing(artifacts.info(name, version), f"such version of the artifact {name!r}")
    return downloads.attachment(name, info.size, artifacts.stream(name, info.version))


@router.get("/artifact/versions")
def list_artifact_versions(artifacts: Owned, name: str) -> list[ArtifactInfo]:
    """Every version of an artifact, oldest first."""
    return existing(artifacts.versions(name), f"artifact {name!r}")


@router.delete("/artifact", status_code=204)
def delete_artifact(artifacts: Owned, name: str) -> None:
    """Erase every version of an artifact."""
    existing(artifacts.delete(name), f"artifact {name!r}")
