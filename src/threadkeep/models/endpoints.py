"""Where each provider is, and which key it takes. Nothing here touches the network."""

import os
import re
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from threadkeep.errors import ConfigError


class _Provider(Struct, frozen=True):
    key_variables: tuple[str, ...]
    url_variables: tuple[str, ...]
    default_url: str | None = None
    needs_key: bool = True


_PROVIDERS = {
    "openai": _Provider(("OPENAI_API_KEY",), ("OPENAI_BASE_URL",), "https://api.openai.com/v1"),
    "anthropic": _Provider(
        ("ANTHROPIC_API_KEY",), ("ANTHROPIC_BASE_URL",), "https://api.anthropic.com"
    ),
    "gemini": _Provider(
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ("GOOGLE_GEMINI_BASE_URL",),
        "https://generativelanguage.googleapis.com",
    ),
    # boto3 knows Bedrock's addresses, and the other places where AWS credentials are kept.
    "bedrock": _Provider(("AWS_BEARER_TOKEN_BEDROCK",), (), needs_key=False),
    "ollama": _Provider(
        ("OLLAMA_API_KEY",), ("OLLAMA_BASE_URL",), "http://localhost:11434/v1", needs_key=False
    ),
    "openai-compatible": _Provider(
        ("OPENAI_COMPATIBLE_API_KEY",), ("OPENAI_COMPATIBLE_BASE_URL",), needs_key=False
    ),
}
_ALIASES = {"google": "gemini", "openai-chat": "openai", "openai-responses": "openai"}
_URL_SUFFIX = re.compile(r"@(?=https?://)", re.IGNORECASE)


class Endpoint(Struct, frozen=True, kw_only=True):
    """A model at an address. `prefix` is the provider as it was spelled, such as `openai-chat`."""

    provider: str
    prefix: str
    model: str
    url: str | None
    key: str | None = None
    region: str | None = None

    def __repr__(self) -> str:
        return f"Endpoint({self.name!r})"

    @property
    def name(self) -> str:
        return f"{self.prefix}:{self.model}"

    @property
    def official(self) -> bool:
        """Whether this is the provider's own service, and not a server that speaks its API."""
        return self.url == _PROVIDERS[self.provider].default_url

    @property
    def key_variable(self) -> str | None:
        known = _PROVIDERS.get(self.provider)
        return known.key_variables[0] if known else None

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2] if self.url else "AWS"

    def redact(self, text: str) -> str:
        """`text` without this endpoint's secrets, which servers like to quote back."""
        password = urlsplit(self.url or "").password or ""
        for secret in filter(None, (self.key, password, unquote(password))):
            # A stand-in key such as "x" must not blank that letter out of every word.
            whole = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            text = re.sub(whole, "[secret]", text)
        return text


def find_endpoint(
    spec: str, base_url: str | None = None, api_key: str | None = None, region: str | None = None
) -> Endpoint:
    """Read `provider:model` or `provider:model@URL`. The environment fills in the rest."""
    if not isinstance(spec, str):
        raise ConfigError(f"A model's name must be a string, not {type(spec).__name__}.")
    name, *suffix = _URL_SUFFIX.split(spec.strip(), maxsplit=1)
    prefix, _, model = (piece.strip() for piece in name.partition(":"))
    prefix = prefix.lower()
    provider = _ALIASES.get(prefix, prefix)
    if provider not in _PROVIDERS or not model:
        problem = f"Unknown provider {prefix!r}" if model else f"{name!r} does not name a model"
        raise ConfigError(
            f"{problem}. Write provider:model, where the provider is one of "
            f"{', '.join(sorted([*_PROVIDERS, *_ALIASES]))}."
        )
    known = _PROVIDERS[provider]
    url = base_url or "".join(suffix) or _variable(known.url_variables) or known.default_url
    if url is None and provider != "bedrock":
        raise ConfigError(
            f"{name} needs its server's address. Write {name}@http://HOST:PORT/v1, "
            f"or set {known.url_variables[0]}."
        )
    url = url and check_url(url, name)
    if url and provider in ("ollama", "openai-compatible") and not urlsplit(url).path:
        url += "/v1"
    key = check_key(api_key or _variable(known.key_variables), name)
    if key is None and known.needs_key and url == known.default_url:
        raise ConfigError(f"{name} needs an API key. Set {' or '.join(known.key_variables)}.")
    return Endpoint(provider=provider, prefix=prefix, model=model, url=url, key=key, region=region)


def check_url(url: str, name: str) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except (AttributeError, ValueError):
        usable = False
    if not usable:
        raise ConfigError(f"The address of {name} must be a URL, such as http://localhost:8080/v1.")
    return url.strip().rstrip("/")


def check_key(key: str | None, name: str) -> str | None:
    if key is not None and not (isinstance(key, str) and re.fullmatch(r"\s*[ -~]*\s*", key)):
        raise ConfigError(f"The API key for {name} must be one line of ASCII text. Copy it again.")
    return (key or "").strip() or None


def _variable(names: tuple[str, ...]) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)
