"""ADK's artifact service. Its versions start at 0, and Threadkeep's at 1."""

from typing import Any

from google.adk.artifacts import BaseArtifactService, artifact_util
from google.adk.artifacts.base_artifact_service import ArtifactVersion, ensure_part
from google.adk.errors.input_validation_error import InputValidationError
from google.genai import types

from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.artifacts import ArtifactInfo, Artifacts
from threadkeep.errors import NotFoundError
from threadkeep.integrations.adk.names import Names
from threadkeep.store.app import Store

_USER = "user:"
_PART = "adk_part"
"""The metadata key for all of the `Part` but its content."""
_REFERENCE_DEPTH = 5
# What a rewind saves over a file that did not exist yet.
_REWOUND = types.Part(inline_data=types.Blob(mime_type="application/octet-stream", data=b""))


class ArtifactService(BaseArtifactService):
    """A file is an artifact of its session, or with the prefix `user:`, of its user."""

    @checked
    def __init__(self, store: Store) -> None:
        self._store = store

    @awaitable
    def save_artifact(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        artifact: types.Part | dict[str, Any],
        session_id: str | None = None,
        custom_metadata: dict[str, Any] | None = None,
    ) -> int:
        part = ensure_part(artifact)
        content: bytes | str
        if part.inline_data is not None:
            content, mime_type = part.inline_data.data or b"", part.inline_data.mime_type
        elif part.text is not None:
            content, mime_type = part.text, "text/plain"
        elif part.file_data is not None:
            content, mime_type = part.file_data.file_uri or "", "text/uri-list"
            if artifact_util.is_artifact_ref(part):
                _follow(part, app_name, user_id, session_id, _REFERENCE_DEPTH)
        else:
            raise InputValidationError("An artifact needs inline_data, text or file_data.")
        rest = part.model_dump(mode="json", exclude_none=True, exclude={"inline_data": {"data"}})
        if part.inline_data is None and part.text is not None:
            rest["text"] = ""
        files, name = self._place(app_name, user_id, session_id, filename)
        metadata = {"adk_metadata": custom_metadata or {}, _PART: rest}
        return files.save(name, content, mime_type=mime_type or None, metadata=metadata).version - 1

    @awaitable
    def load_artifact(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        session_id: str | None = None,
        version: int | None = None,
    ) -> types.Part | None:
        depth = _REFERENCE_DEPTH
        while version is None or version >= 0:
            files, name = self._place(app_name, user_id, session_id, filename)
            try:
                found = files.load(name, None if version is None else version + 1)
            except NotFoundError:
                break
            part = _part(found)
            if part.inline_data is not None:
                part.inline_data.data = found.data
            elif part.text is not None:
                part.text = found.text
            elif artifact_util.is_artifact_ref(part):
                target = _follow(part, app_name, user_id, session_id, depth)
                session_id, filename, version = target.session_id, target.filename, target.version
                depth -= 1
                continue
            return None if part == _REWOUND else part
        return None

    @awaitable
    def list_artifact_keys(
        self, *, app_name: str, user_id: str, session_id: str | None = None
    ) -> list[str]:
        names, user = Names(self._store, app_name), self._store.user(user_id)
        keys = [_USER + name for info in user.artifacts.list() if (name := names.given(info.name))]
        if session_id is not None:
            keys += [info.name for info in user.session(names.stored(session_id)).artifacts.list()]
        return sorted(keys)

    @awaitable
    def delete_artifact(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> None:
        files, name = self._place(app_name, user_id, session_id, filename)
        files.delete(name)

    @awaitable
    def list_versions(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> list[int]:
        files, name = self._place(app_name, user_id, session_id, filename)
        return [info.version - 1 for info in files.versions(name)]

    @awaitable
    def list_artifact_versions(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> list[ArtifactVersion]:
        files, name = self._place(app_name, user_id, session_id, filename)
        place = (app_name, user_id, session_id, filename)
        return [_describe(info, *place) for info in files.versions(name)]

    @awaitable
    def get_artifact_version(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        session_id: str | None = None,
        version: int | None = None,
    ) -> ArtifactVersion | None:
        if version is not None and version < 0:
            return None
        files, name = self._place(app_name, user_id, session_id, filename)
        info = files.info(name, None if version is None else version + 1)
        return _describe(info, app_name, user_id, session_id, filename) if info else None

    def _place(
        self, app_name: str, user_id: str, session_id: str | None, filename: str
    ) -> tuple[Artifacts, str]:
        names, user = Names(self._store, app_name), self._store.user(user_id)
        if session_id is None or filename.startswith(_USER):
            return user.artifacts, names.stored(filename.removeprefix(_USER))
        return user.session(names.stored(session_id)).artifacts, filename


def _part(info: ArtifactInfo) -> types.Part:
    """The part without its content. A file that ADK did not save is inline data."""
    rest = info.metadata.get(_PART, {"inline_data": {"mime_type": info.mime_type}})
    return types.Part.model_validate(rest)


def _follow(
    part: types.Part, app_name: str, user_id: str, session_id: str | None, depth: int
) -> artifact_util.ParsedArtifactUri:
    """Where a reference leads. ADK refuses one that leaves the user or the session."""
    return artifact_util.resolve_artifact_reference(
        file_uri=(part.file_data and part.file_data.file_uri) or "",
        app_name=app_name,
        user_id=user_id,
        session_id=session_id,
        remaining_depth=depth,
    )


def _describe(
    info: ArtifactInfo, app_name: str, user_id: str, session_id: str | None, filename: str
) -> ArtifactVersion:
    part, version = _part(info), info.version - 1
    holder = None if artifact_util.is_artifact_ref(part) else part.inline_data or part.file_data
    session_id = None if filename.startswith(_USER) else session_id
    return ArtifactVersion(
        version=version,
        canonical_uri=artifact_util.get_artifact_uri(
            app_name, user_id, filename, version, session_id
        ),
        custom_metadata=info.metadata.get("adk_metadata", info.metadata),
        create_time=info.created_at.timestamp(),
        mime_type=holder.mime_type if holder else None if part.text is None else "text/plain",
    )
