"""A frozen sentence model: text in, embeddings out."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from nusa.io.cells import GAPS
from nusa.io.images import BLANK
from nusa.preprocessing.embedder import Embedded
from nusa.support.arrays import State
from nusa.support.devices import NETWORK_LOCK, choose_device
from nusa.support.errors import InputError, spell_option
from nusa.support.hashing import hash_arrays
from nusa.support.logger import ProgressCallback
from nusa.support.optional import import_optional

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOGETHER = 512


class TextEncoder:
    """A model file holds only its name, revision and hash. The weights come from the hub."""

    def __init__(self, header: dict[str, Any], device: str = "auto") -> None:
        self.header, self.device = header, device
        self._model: Any = None

    @classmethod
    def named(cls, name: str | None, device: str = "auto") -> Self:
        """A model on the Hugging Face hub, or in a folder."""
        name = name or DEFAULT_MODEL
        if local := Path(name).is_dir():
            name = str(Path(name).resolve())
        elif "/" not in name:
            name = f"sentence-transformers/{name}"
        model, revision = _load(name, None, device), None
        if not local:
            from huggingface_hub import try_to_load_from_cache

            found = try_to_load_from_cache(name, "config.json")
            revision = Path(found).parent.name if isinstance(found, str) else None
        embedder = cls({"sentences": name, "revision": revision, "weights": _hash(model)}, device)
        embedder._model = model
        return embedder

    @property
    def width(self) -> int:
        return self._model.encode([""], show_progress_bar=False).shape[1]

    def weights(self) -> State:
        return {}

    def identity(self) -> str:
        return self.header["weights"]

    def content(self, item: str) -> bytes:
        return _text(item).encode(errors="replace")

    def embed(self, items: Sequence[str], progress: ProgressCallback) -> Embedded:
        """float32 embeddings (texts, width)."""
        with NETWORK_LOCK:
            return self._embed(items, progress)

    def _embed(self, items: Sequence[str], progress: ProgressCallback) -> Embedded:
        if self._model is None:
            name = self.header["sentences"]
            model = _load(name, self.header["revision"], self.device)
            if _hash(model) != self.header["weights"]:
                raise InputError(
                    f"The weights of {name} differ from those that the model was fitted with. "
                    f"Name a copy of those with {spell_option('backbone')}, or fit again."
                )
            self._model = model
        texts, blocks = list(map(_text, items)), []
        order = np.argsort(list(map(len, texts)), kind="stable")  # so that batches need no padding
        for start in range(0, len(texts), TOGETHER):
            batch = [texts[i] for i in order[start : start + TOGETHER]]
            blocks.append(self._model.encode(batch, show_progress_bar=False))
            progress(start + len(batch), len(texts))
        x = np.concatenate(blocks).astype(np.float32)[np.argsort(order)]
        return Embedded(x, np.array([0 if text else BLANK for text in texts], np.uint8))


def _text(cell: str) -> str:
    return "" if cell in GAPS else cell


def _load(name: str, revision: str | None, device: str) -> Any:
    library = import_optional("sentence_transformers", "text", "Reading text")
    logging = import_optional("transformers.utils.logging", "text", "Reading text")
    place, shown = str(choose_device(device)), logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        return library.SentenceTransformer(name, revision=revision, device=place)
    except Exception as error:  # the hub's client has many kinds
        raise InputError(
            f"The sentence model {name} could not be loaded ({str(error).strip()[:200]}). Check "
            f"the name and the connection, or name its folder with {spell_option('backbone')}."
        ) from error
    finally:
        if shown:
            logging.enable_progress_bar()


def _hash(model: Any) -> str:
    """Of the weights, and of how text reaches them."""
    weights = [value.float().cpu().numpy() for value in model.state_dict().values()]
    words = sorted(model.tokenizer.get_vocab().items())
    # By content alone: the library's names for the layers change between its releases.
    hashes = sorted(hash_arrays({"": array}) for array in weights)
    return hash_arrays({}, json.dumps([hashes, words, model.max_seq_length]))
