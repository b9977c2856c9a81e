"""Finds an ONNX sentence model's files, downloading them once, and reads how to run it."""

import json
import os
from pathlib import Path
from typing import Any

from msgspec import Struct

from threadkeep.errors import ConfigError, EmbedderError
from threadkeep.models.embedders.families import Pooling, family_of

DEFAULT = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
# A quarter of the size of their full weights. Despite its name, it runs on any processor.
_PREFERRED = dict.fromkeys((MULTILINGUAL, RERANKER), ("onnx/model_quint8_avx2.onnx",))
_SETTINGS = (
    "config.json",
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "1_Pooling/config.json",
)


class Recipe(Struct, frozen=True):
    weights: Path
    tokenizer: Path
    max_tokens: int
    pooling: Pooling = "mean"
    query_prefix: str = ""
    document_prefix: str = ""


def find_recipe(
    source: str,
    file: str | None = None,
    pooling: Pooling | None = None,
    query_prefix: str | None = None,
    document_prefix: str | None = None,
) -> Recipe:
    """How to run the model in a folder or on the hub. The other arguments override its files."""
    choices = (file,) if file else _PREFERRED.get(source, ()) + _WEIGHTS
    folder = Path(source) if Path(source).is_dir() else _from_hub(source, choices)
    weights = _weights_in(folder, choices)
    if weights is None:
        raise ConfigError(
            f"{source} has no ONNX model: it needs tokenizer.json and one of "
            f"{', '.join(choices)}. Name a folder that holds an ONNX export of it."
        )
    config, tokenizer, sentence, usage, pool = (_read(folder / name) for name in _SETTINGS)
    names = f"{'/'.join(Path(source).parts[-3:])} {config.get('_name_or_path', '')}".lower()
    # ONNX exports often drop the files that say how to pool and what to put first.
    known = family_of(names)
    stated: Pooling = "mean" if pool else known.pooling
    if pool.get("pooling_mode_cls_token") or pool.get("pooling_mode") == "cls":
        stated = "cls"
    elif pool.get("pooling_mode_lasttoken") or pool.get("pooling_mode") == "lasttoken":
        stated = "last"
    prompts = usage.get("prompts") or {}
    if query_prefix is None:
        query_prefix = prompts.get("query") or known.query_prefix
    if document_prefix is None:
        document_prefix = prompts.get("document") or prompts.get("passage") or known.document_prefix
    # The default model was trained on at most 256 tokens, whatever its export allows.
    longest = sentence.get("max_seq_length") or min(
        256 if "all-minilm-l6" in names else 512,
        tokenizer.get("model_max_length") or 512,
        config.get("max_position_embeddings") or 512,
    )
    return Recipe(
        weights,
        folder / "tokenizer.json",
        int(longest),
        pooling or stated,
        query_prefix,
        document_prefix,
    )


def _weights_in(folder: Path, choices: tuple[str, ...]) -> Path | None:
    if not (folder / "tokenizer.json").is_file():
        return None
    return next((folder / name for name in choices if (folder / name).is_file()), None)


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (OSError, TypeError, ValueError) as error:
        raise ConfigError(f"Cannot read {path}: {error}.") from error


def _from_hub(name: str, choices: tuple[str, ...]) -> Path:
    """The model's folder in the hub's cache. Only a model that is not there costs a request."""
    from huggingface_hub import constants

    cached = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    if (cached / "refs/main").is_file():
        folder = cached / "snapshots" / (cached / "refs/main").read_text().strip()
        # Another program may have fetched the weights without the settings.
        settled = name == DEFAULT or all(
            (folder / file).exists() or (cached / ".no_exist" / folder.name / file).exists()
            for file in _SETTINGS
        )
        if settled and _weights_in(folder, choices):
            return folder
    try:
        return _download(name, choices)
    except ConfigError:
        raise
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        reason = str(error).strip().partition("\n")[0]
        # The hub answers 401 for a name that it does not have. Any network can block the default.
        status = _status(error) or _status(error.__cause__)
        if status in (401, 403, 404) and name != DEFAULT:
            raise ConfigError(
                f"There is no folder {name}, and the hub has no such model that you may read "
                f"(HTTP {status}). Check the name, or set HF_TOKEN for a private model."
            ) from error
        raise EmbedderError(
            f"Cannot download the model {name}: {reason} Check the network, name a folder that "
            "holds the model, or do without it (embedder=None finds by keywords only)."
        ) from error


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _download(name: str, choices: tuple[str, ...]) -> Path:
    from huggingface_hub import constants, hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    # Otherwise its transfer library reports on each download, and its requests say which other
    # software runs here. It has read the variable already, if the program imported it first.
    if os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1") == "1":
        constants.HF_HUB_DISABLE_TELEMETRY = True

    def fetch(file: str) -> bool:
        try:
            hf_hub_download(name, file)  # It draws the progress bar.
        except LocalEntryNotFoundError:  # The hub could not be asked.
            raise
        except EntryNotFoundError:
            return False
        return True

    folder = Path(hf_hub_download(name, "tokenizer.json")).parent
    weights = next(filter(fetch, choices), None)
    if name != DEFAULT and weights:
        # Large models keep their numbers in a second file.
        for file in (f"{weights}_data", *_SETTINGS):
            fetch(file)
    return folder
