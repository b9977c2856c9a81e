"""What each chat API accepts, as data for `rendering`."""

import re
from typing import Literal, TypeAlias

from msgspec import Struct

from threadkeep.limits import MB
from threadkeep.models.endpoints import Endpoint

Api: TypeAlias = Literal["chat", "responses", "anthropic", "gemini", "bedrock"]

_IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
_PDF = frozenset({"application/pdf"})
_OFFICE = frozenset(
    {
        "application/msword",
        "application/vnd.ms-excel",
        "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    }
)
_AUDIO = frozenset({"audio/wav", "audio/mpeg"})
_GEMINI_MEDIA = (
    (_IMAGES - {"image/gif"})
    | {"image/heic", "image/heif", "audio/aac", "audio/flac", "audio/ogg"}
    | {"video/mp4", "video/mpeg", "video/quicktime", "video/webm"}
    | _AUDIO
    | _PDF
)


class Dialect(Struct, frozen=True, kw_only=True):
    """The rules of one API, for one model.

    `source` names the models that can read each other's signatures. It is the key under which a
    part's `extra` holds provider data, so it is part of the stored format.
    """

    api: Api
    source: str
    file_types: frozenset[str]
    url_types: frozenset[str] = frozenset()
    url_schemes: tuple[str, ...] = ("https://", "http://")
    image_bytes: int = 20 * MB
    file_bytes: int = 20 * MB
    images_per_turn: int = 100
    documents_per_turn: int = 100
    short_call_ids: bool = False
    """Mistral wants exactly nine letters or digits."""
    compatible: bool = False
    """A model of unknown make, on a server that imitates OpenAI's."""


def choose_api(endpoint: Endpoint) -> Api:
    if endpoint.provider in ("anthropic", "gemini", "bedrock"):
        return endpoint.provider  # type: ignore[return-value]
    # Every server that imitates OpenAI has Chat Completions, and few have Responses.
    official = endpoint.prefix == "openai" and endpoint.official
    return "responses" if official or endpoint.prefix == "openai-responses" else "chat"


def choose_dialect(endpoint: Endpoint) -> Dialect:
    api, model = choose_api(endpoint), endpoint.model.lower()

    def source(name: str, family: str) -> str:
        return name if re.search(family, model) else f"{name}:{model}"

    match api:
        case "anthropic":
            return Dialect(
                api=api,
                source=source(api, "claude"),
                file_types=_IMAGES | _PDF,
                url_types=_IMAGES | _PDF,
                image_bytes=5 * MB * 3 // 4,  # The limit is on the base64 form.
            )
        case "gemini":
            return Dialect(
                api=api,
                source=api,
                file_types=_GEMINI_MEDIA,
                url_types=_GEMINI_MEDIA,
                url_schemes=("https://",),
            )
        case "bedrock":
            return Dialect(
                api=api,
                source=source(api, "claude"),
                file_types=_IMAGES | _PDF | _OFFICE,
                url_types=_IMAGES | _PDF | _OFFICE,
                url_schemes=("s3://",),
                image_bytes=3_750_000,
                file_bytes=4_500_000,
                images_per_turn=20,
                documents_per_turn=5,
            )
    by_openai = endpoint.provider == "openai" and bool(
        endpoint.official or re.match(r"(ft:)?(gpt-(?!oss)|o\d|chatgpt)", model)
    )
    name = "openai" if api == "responses" else "openai-chat"
    documents = _PDF if by_openai else frozenset()
    audio = _AUDIO if api == "chat" and "audio" in model else frozenset()
    linked = _IMAGES | documents if api == "responses" else _IMAGES
    return Dialect(
        api=api,
        source=name if by_openai else f"{name}:{model}",
        file_types=_IMAGES | documents | audio,
        url_types=frozenset() if endpoint.provider == "ollama" else linked,
        short_call_ids=bool(re.search(r"(mi[sx]|code|dev|magi|mini|pix)s?tral", model)),
        compatible=not by_openai,
    )
