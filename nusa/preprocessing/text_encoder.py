"""A frozen sentence-transformers model that turns texts into embeddings."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from nusa.io.cells import MISSING_VALUES
from nusa.io.images import BLANK, ORDINARY
from nusa.preprocessing.embedder import FIT_AGAIN, Embedded, summarize_error
from nusa.preprocessing.text_windows import Windows, WindowSplitter
from nusa.support.arrays import Array, State
from nusa.support.devices import NETWORK_LOCK, choose_device
from nusa.support.errors import InputError, spell_option
from nusa.support.hashing import hash_arrays
from nusa.support.logger import ProgressCallback
from nusa.support.optional import import_optional

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "paraphrase-multilingual-MiniLM-L12-v2"
TEXTS_PER_PROGRESS_STEP = 512
MAX_TOKENS = 16_384
MAX_UNKNOWN_SHARE = 0.5
UNKNOWN_TEXT = "the text is mostly characters that are unknown to the encoder"
SURROGATE = re.compile("[\ud800-\udfff]")
NOT_UNICODE = "the text has half of a character (a lone surrogate)"

# It is short, so that a prompt changes its embedding by much more than the tolerance.
PROBE_TEXT = "Is the Café open at 9?"
PROBE_DECIMALS = 4
PROBE_TOLERANCE = 0.02  # relative to the embedding's length; above the rounding of 16-bit floats


class TextEncoder:
    """An `Embedder` of texts. Its weights are not stored, but loaded on first use and verified.

    Parameters
    ----------
    header : dict
        It is stored in model files, so its keys cannot be renamed.

        - "sentences": the model's name on the Hugging Face hub, or its folder.
        - "revision": its commit on the hub, or None.
        - "weights": a hash of its weights and tokenizer.
        - "probe": a "text" and its "embedding", which every copy of the model must reproduce.
        - "max_tokens": how much of a text is read, in windows. Without it, one window is read.
        - "max_unknown_share": a text with a greater share of unknown tokens has a problem.
          Without it, such a text is scored, with a caveat.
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
            "probe": {
                "text": PROBE_TEXT,
                "embedding": _embed_one(model, PROBE_TEXT).round(PROBE_DECIMALS).tolist(),
            },
            "max_tokens": MAX_TOKENS,
            "max_unknown_share": MAX_UNKNOWN_SHARE,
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
        """Return the text in UTF-8, followed by the sizes of its windows if it has several."""
        text = _encodable(item)
        content = text.encode()
        with NETWORK_LOCK:
            # No token is shorter than a byte, so most texts need not be tokenized.
            if len(content) < self._splitter.window_size:
                return content
            n_tokens = self._splitter.split(text).n_tokens
        return content if len(n_tokens) == 1 else content + f"\0{n_tokens}".encode()

    def embed(self, items: Sequence[str], progress: ProgressCallback) -> Embedded:
        """Return the float32 embedding of each text. A missing or empty text is marked BLANK."""
        texts = [_encodable(item) for item in items]
        with NETWORK_LOCK:
            windows = [self._splitter.split(text) for text in texts]
            window_texts = [part for text in windows for part in text.texts]

            def text_progress(n_windows_done: int, n_windows: int) -> None:
                progress(len(texts) * n_windows_done // n_windows, len(texts))

            parts = self._encode(window_texts, text_progress)
        ends = np.cumsum([len(text.texts) for text in windows])
        x = [
            _pool_windows(embeddings, text.n_tokens)
            for embeddings, text in zip(np.split(parts, ends[:-1]), windows, strict=True)
        ]
        problems, caveats = self._problems_and_caveats(windows)
        problems |= {row: NOT_UNICODE for row, item in enumerate(items) if SURROGATE.search(item)}
        return Embedded(
            x=np.array(x, np.float32),
            blank_or_noise=np.array([ORDINARY if text else BLANK for text in texts], np.uint8),
            problems=problems,
            caveats=caveats,
        )

    @cached_property
    def _splitter(self) -> WindowSplitter:
        return WindowSplitter(self._verified_model(), self.header.get("max_tokens"))

    def _encode(self, texts: list[str], progress: ProgressCallback) -> Array:
        """Return the embedding of the first window of each text."""
        model = self._verified_model()
        # Texts of similar length need little padding when they share a batch.
        by_length = np.argsort([len(text) for text in texts], kind="stable")
        embeddings = []
        for start in range(0, len(texts), TEXTS_PER_PROGRESS_STEP):
            batch = [texts[i] for i in by_length[start : start + TEXTS_PER_PROGRESS_STEP]]
            embeddings.append(model.encode(batch, show_progress_bar=False))
            progress(start + len(batch), len(texts))
        original_order = np.argsort(by_length)
        return np.concatenate(embeddings).astype(np.float32)[original_order]

    def _problems_and_caveats(
        self, windows: list[Windows]
    ) -> tuple[dict[int, str], dict[int, str]]:
        """Return what could not be read of each text, by its index."""
        cut = f"the text is cut after its first {self._splitter.max_tokens:,} tokens"
        if "max_tokens" not in self.header:
            cut += f". {FIT_AGAIN}"
        caveats = {row: cut for row, text in enumerate(windows) if text.is_cut}
        max_share = self.header.get("max_unknown_share", MAX_UNKNOWN_SHARE)
        unknown = [row for row, text in enumerate(windows) if text.unknown_share > max_share]
        if "max_unknown_share" in self.header:
            return dict.fromkeys(unknown, UNKNOWN_TEXT), caveats
        return {}, caveats | dict.fromkeys(unknown, f"{UNKNOWN_TEXT}. {FIT_AGAIN}")

    def _verified_model(self) -> Any:
        """Return the model. On first use, load it and compare it with the hash and the probe."""
        if self._model is None:
            name = self.header["sentences"]
            model = _load_model(name, self.header["revision"], self.device)
            remedy = f"Give a copy of the original with {spell_option('backbone')}, or fit again."
            if _hash_model(model) != self.header["weights"]:
                raise InputError(
                    f"The weights of {name} differ from those that the model was fitted with. "
                    f"{remedy}"
                )
            if "probe" in self.header and not _reproduces(model, self.header["probe"]):
                raise InputError(
                    f"{name} has the weights that the model was fitted with, but other pooling, "
                    f"normalisation or prompts: it embeds a test sentence differently. {remedy}"
                )
            self._model = model
        return self._model


def _pool_windows(embeddings: Array, n_tokens: list[int]) -> Array:
    """Return the windows' mean, weighted by their tokens and rescaled to their mean length."""
    if len(embeddings) == 1:
        return embeddings[0]
    mean = np.average(embeddings, axis=0, weights=n_tokens)
    length = np.average(np.linalg.norm(embeddings, axis=1), weights=n_tokens)
    return mean * length / (np.linalg.norm(mean) or 1)


def _embed_one(model: Any, text: str) -> Array:
    return model.encode([text], show_progress_bar=False)[0].astype(float)


def _reproduces(model: Any, probe: dict[str, Any]) -> bool:
    """Return whether the model gives the probe's text its stored embedding."""
    expected = np.array(probe["embedding"])
    found = _embed_one(model, probe["text"])
    if found.shape != expected.shape:
        return False
    return bool(np.linalg.norm(found - expected) <= PROBE_TOLERANCE * np.linalg.norm(expected))


def _encodable(cell: str) -> str:
    """Return "" for a missing value, and "?" for each lone surrogate, which tokenizers refuse."""
    return "" if cell in MISSING_VALUES else cell.encode(errors="replace").decode()


def _load_model(name: str, revision: str | None, device: str) -> Any:
    """Return the model, without using the network if the hub's local cache has it."""
    sentence_transformers = import_optional("sentence_transformers", "text", "Reading text")
    logging = import_optional("transformers.utils.logging", "text", "Reading text")
    device_name = str(choose_device(device))
    had_progress_bar = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        with suppress(Exception):  # what an interrupted download has left out is fetched below
            if _is_cached(name, revision):
                return sentence_transformers.SentenceTransformer(
                    name, revision=revision, device=device_name, local_files_only=True
                )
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


def _is_cached(name: str, revision: str | None) -> bool:
    """Return whether the hub's local cache has the model's list of modules, or knows it has none.

    Without that list, the library would quietly use mean pooling in place of the model's own.
    """
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return False
    return try_to_load_from_cache(name, "modules.json", revision=revision) is not None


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
