"""A frozen sentence-transformers model that turns texts into embeddings."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from nusa.io.cells import MISSING_VALUES
from nusa.io.images import BLANK, ORDINARY
from nusa.preprocessing.embedder import Embedded, summarize_error
from nusa.support.arrays import State
from nusa.support.devices import NETWORK_LOCK, choose_device
from nusa.support.errors import InputError, spell_option
from nusa.support.hashing import hash_arrays
from nusa.support.logger import ProgressCallback
from nusa.support.optional import import_optional

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS_PER_PROGRESS_STEP = 512


class TextEncoder:
    """An `Embedder` of texts. Its weights are not stored, but loaded on first use and verified.

    Parameters
    ----------
    header : dict
        It is stored in model files, so its keys cannot be renamed.

        - "sentences": the model's name on the Hugging Face hub, or its folder.
        - "revision": its commit on the hub, or None.
        - "weights": a hash of its weights and tokenizer.
    device : str
        The torch device, or "auto".
    """

    def __init__(self, header: dict[str, Any], device: str = "auto") -> None:
        self.header = header
        self.device = device
        self._model: Any = None

    @classmethod
    def load(cls, name: str | None, device: str = "auto") -> Self:
        """Load a model from a folder or from the Hugging Face hub; without a name, the default."""
        name = name or DEFAULT_MODEL
        is_folder = Path(name).is_dir()
        if is_folder:
            name = str(Path(name).resolve())
        elif "/" not in name:
            name = f"sentence-transformers/{name}"
        model = _load_model(name, revision=None, device=device)
        header = {
            "sentences": name,
            "revision": None if is_folder else _cached_revision(name),
            "weights": _hash_model(model),
        }
        encoder = cls(header, device)
        encoder._model = model
        return encoder

    @property
    def width(self) -> int:
        """The number of features in an embedding."""
        return self._verified_model().encode([""], show_progress_bar=False).shape[1]

    def weights(self) -> State:
        """Return no arrays, since a model file does not hold the weights."""
        return {}

    def identity(self) -> str:
        """Return the hash of the weights and the tokenizer."""
        return self.header["weights"]

    def content(self, item: str) -> bytes:
        """Return the text in UTF-8."""
        return _empty_if_missing(item).encode(errors="replace")

    def embed(self, items: Sequence[str], progress: ProgressCallback) -> Embedded:
        """Return the float32 embedding of each text. A missing or empty text is marked BLANK."""
        texts = [_empty_if_missing(item) for item in items]
        # Texts of similar length need little padding when they share a batch.
        by_length = np.argsort([len(text) for text in texts], kind="stable")
        embeddings = []
        with NETWORK_LOCK:
            model = self._verified_model()
            for start in range(0, len(texts), TEXTS_PER_PROGRESS_STEP):
                batch = [texts[i] for i in by_length[start : start + TEXTS_PER_PROGRESS_STEP]]
                embeddings.append(model.encode(batch, show_progress_bar=False))
                progress(start + len(batch), len(texts))
        original_order = np.argsort(by_length)
        return Embedded(
            x=np.concatenate(embeddings).astype(np.float32)[original_order],
            blank_or_noise=np.array([ORDINARY if text else BLANK for text in texts], np.uint8),
        )

    def _verified_model(self) -> Any:
        """Return the model. On first use, load it and compare it with the stored hash."""
        if self._model is None:
            name = self.header["sentences"]
            model = _load_model(name, self.header["revision"], self.device)
            if _hash_model(model) != self.header["weights"]:
                raise InputError(
                    f"The weights of {name} differ from those that the model was fitted with. "
                    f"Give a copy of the original with {spell_option('backbone')}, or fit again."
                )
            self._model = model
        return self._model


def _empty_if_missing(cell: str) -> str:
    return "" if cell in MISSING_VALUES else cell


def _load_model(name: str, revision: str | None, device: str) -> Any:
    sentence_transformers = import_optional("sentence_transformers", "text", "Reading text")
    logging = import_optional("transformers.utils.logging", "text", "Reading text")
    device_name = str(choose_device(device))
    had_progress_bar = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        return sentence_transformers.SentenceTransformer(
            name, revision=revision, device=device_name
        )
    except Exception as error:  # the hub's client raises many types
        reason = summarize_error(error)
        raise InputError(
            f"The sentence model {name} could not be loaded ({reason}). Check the name and the "
            f"connection, or give its folder with {spell_option('backbone')}."
        ) from error
    finally:
        if had_progress_bar:
            logging.enable_progress_bar()


def _cached_revision(name: str) -> str | None:
    """Return the commit of the model in the hub's local cache."""
    from huggingface_hub import try_to_load_from_cache

    config_path = try_to_load_from_cache(name, "config.json")  # .../snapshots/COMMIT/config.json
    return Path(config_path).parent.name if isinstance(config_path, str) else None


def _hash_model(model: Any) -> str:
    """Return a hash of the weights, the vocabulary and the maximum sequence length."""
    weights = [tensor.float().cpu().numpy() for tensor in model.state_dict().values()]
    # Layer names are left out, because they change between releases of the library.
    weight_hashes = sorted(hash_arrays({"": array}) for array in weights)
    vocabulary = sorted(model.tokenizer.get_vocab().items())
    return hash_arrays({}, json.dumps([weight_hashes, vocabulary, model.max_seq_length]))
