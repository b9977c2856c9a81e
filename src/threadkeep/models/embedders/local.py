"""The embedder that runs an ONNX sentence model in this process."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from threadkeep.arguments import checked
from threadkeep.errors import ConfigError
from threadkeep.models.embedders.base import Embedder, Vectors
from threadkeep.models.embedders.families import Pooling
from threadkeep.models.embedders.model_files import DEFAULT, find_recipe
from threadkeep.models.embedders.onnx_model import Loader, run_each


@checked
class LocalEmbedder(Embedder):
    """An ONNX sentence model, by hub name or folder. A download happens once, on first use.

    Pooling and prefixes come from the model's sentence-transformers files, or else from what its
    family is known to need. The arguments override both, and `file` picks among its ONNX files.
    """

    in_process = True

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT,
        *,
        file: str | None = None,
        pooling: Pooling | None = None,
        query_prefix: str | None = None,
        document_prefix: str | None = None,
    ) -> None:
        source = os.fspath(model)
        folder = Path(source).expanduser()
        options = (file, pooling, query_prefix, document_prefix)
        # A folder's content can change under its name, and the same model can move.
        self.identified = not folder.is_dir() and options == (None,) * 4
        self.name = folder.resolve().name if folder.is_dir() else source
        find = partial(find_recipe, str(folder.resolve()) if folder.is_dir() else source, *options)
        self._model = Loader(find, self.name if self.identified else None)

    @property
    def max_tokens(self) -> int:
        """The most tokens of one text that the model reads."""
        return self._model().room

    @max_tokens.setter
    def max_tokens(self, value: int) -> None:
        raise ConfigError("A local model's max_tokens comes from its files.")

    def load(self) -> None:
        """Download the model if need be and load it now, rather than at its first use."""
        self._model()

    def count_tokens(self, text: str) -> int:
        """Count a text's tokens with the model's own tokenizer."""
        return self._model().count(text)

    def embed_batch(self, texts: Sequence[str], *, query: bool) -> Sequence[Any]:
        """Make one vector for each text, by running the model."""
        model = self._model()
        prefix = model.recipe.query_prefix if query else model.recipe.document_prefix

        def embed(text: str) -> Vectors:
            states = model.run(prefix + text)
            if states.ndim == 2:
                pooled = {"cls": states[:1], "last": states[-1:], "mean": states}
                states = pooled[model.recipe.pooling].mean(axis=0)
            return states

        return run_each(embed, texts)
