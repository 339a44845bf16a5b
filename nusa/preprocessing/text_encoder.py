"""A frozen sentence-transformers model that turns texts into embeddings."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from nusa.io.cells import MISSING_VALUES
from nusa.io.images import BLANK, ORDINARY
from nusa.io.limits import MAX_CELLS
from nusa.preprocessing import sentence_models, text_graph
from nusa.preprocessing.embedder import FIT_AGAIN, Embedded
from nusa.preprocessing.onnx_graph import StoredGraph
from nusa.preprocessing.text_graph import TokenFormat, TokenSplitter
from nusa.preprocessing.text_windows import Windows, WindowSplitter
from nusa.support.arrays import Array, State, subsample_evenly
from nusa.support.devices import NETWORK_LOCK, choose_device
from nusa.support.disclosure import Disclosure
from nusa.support.errors import InputError
from nusa.support.logger import SILENT, ProgressCallback, ProgressLogger
from nusa.support.optional import import_optional

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "paraphrase-multilingual-MiniLM-L12-v2"
MIDDLE_LAYER = "middle"
WORDS_LAYER = "words"
N_WORD_BUCKETS = 4096
MIN_TOKENS_FOR_WORDS = 32  # in the median text. A sentence's embedding tells all that its words do.
N_TEXTS_MEASURED = 500
TEXTS_PER_PROGRESS_STEP = 512
MAX_TOKENS = 16_384
MAX_UNKNOWN_SHARE = 0.5
UNKNOWN_TEXT = "the text is mostly characters that are unknown to the encoder"
SURROGATE = re.compile("[\ud800-\udfff]")
NOT_UNICODE = "the text has half of a character (a lone surrogate)"


class TextEncoder:
    """An `Embedder` of texts.

    A model file holds most encoders whole, as a graph that onnxruntime runs on the CPU. It holds
    only the name of any other. That original is loaded on first use, verified, and run by torch.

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
        - "token_format", with a graph: the fields of a `TokenFormat`.
        - "layers", with a graph: the width of the layer "middle", or for long texts of "words".
    device : str
        The torch device, or "auto". With a graph, "auto" is the CPU. A GPU runs the original.
    weights : dict of str to ndarray, optional
        The graph and the tokenizer.
    use_original : bool, default=False
        Whether to run the original even if there is a graph.
    """

    disclosure = Disclosure(
        "summaries", "A pretrained text encoder with its vocabulary. It was not fitted to the data."
    )

    def __init__(
        self,
        header: dict[str, Any],
        device: str = "auto",
        weights: State | None = None,
        use_original: bool = False,
    ) -> None:
        self.header = header
        self.device = device
        self.graph = StoredGraph(weights, extra="serve") if weights else None
        self.use_original = use_original or device not in ("auto", "cpu")
        self._model: Any = None

    @classmethod
    def load(cls, name: str | None, device: str = "auto", logger: ProgressLogger = SILENT) -> Self:
        """Load a model from a folder or from the Hugging Face hub; without a name, the default."""
        name = name or DEFAULT_MODEL
        is_folder = Path(name).is_dir()
        if is_folder:
            name = str(Path(name).resolve())
        elif "/" not in name:
            name = f"sentence-transformers/{name}"
        import_optional("sentence_transformers", "text", "Reading text")
        device = str(choose_device(device))
        model = sentence_models.load_model(name, revision=None, device="cpu")
        header = {
            "sentences": name,
            "revision": None if is_folder else sentence_models.cached_revision(name),
            "weights": sentence_models.hash_model(model),
            "probe": sentence_models.make_probe(model),
            "max_tokens": MAX_TOKENS,
            "max_unknown_share": MAX_UNKNOWN_SHARE,
        }
        encoder = cls(header, device)
        try:
            encoder._add_graph(model)
        except InputError as error:
            logger.warning(
                f"Only the name of {name} is stored, so predicting will need that encoder and "
                f"torch, and its middle layer is not read. {error}"
            )
        encoder._model = model.to(device)
        return encoder

    @property
    def width(self) -> int:
        """The number of features in an embedding, for an encoder that `load` returned."""
        return len(self.header["probe"]["embedding"])

    @property
    def token_format(self) -> TokenFormat:
        """How the graph is given a window's tokens."""
        return TokenFormat(**self.header["token_format"])

    @cached_property
    def splitter(self) -> WindowSplitter | TokenSplitter:
        """What cuts a text into windows."""
        if self.graph is None:
            return WindowSplitter(self._original(), self.header.get("max_tokens"))
        return TokenSplitter(self.graph.state, self.token_format, self.header["max_tokens"])

    def choose_layer(self, texts: Sequence[str], logger: ProgressLogger) -> None:
        """If these training texts are long, read their words in place of the middle layer."""
        sample = subsample_evenly(np.array(texts, object), N_TEXTS_MEASURED)
        if self.graph is None or not (filled := list(filter(None, map(_encodable, sample)))):
            return
        lengths = [sum(self.splitter.split(text).n_tokens) for text in filled]
        if np.median(lengths) < MIN_TOKENS_FOR_WORDS:
            return
        self.header["layers"] = {WORDS_LAYER: N_WORD_BUCKETS}
        if len(texts) > (max_texts := MAX_CELLS // N_WORD_BUCKETS):
            self.header["layers"] = {}
            logger.warning(
                f"The words of more than {max_texts:,} texts would take too much memory, so only "
                "their embeddings are read. A model of fewer texts may be more accurate."
            )

    def weights(self) -> State:
        """Return the graph and the tokenizer, or no arrays if only the name is stored."""
        return self.graph.state if self.graph else {}

    def identity(self) -> str:
        """Return the hash of the weights and the tokenizer."""
        return self.header["weights"]

    def content(self, item: str) -> bytes:
        """Return the text in UTF-8, followed by the sizes of its windows if it has several."""
        text = _encodable(item)
        content = text.encode()
        with NETWORK_LOCK:
            # No token is shorter than a byte, so most texts need not be tokenized.
            if len(content) < self.splitter.window_size:
                return content
            n_tokens = self.splitter.split(text).n_tokens
        return content if len(n_tokens) == 1 else content + f"\0{n_tokens}".encode()

    def embed(self, items: Sequence[str], progress: ProgressCallback) -> Embedded:
        """Return the float32 embedding of each text. A missing or empty text is marked BLANK."""
        texts = [_encodable(item) for item in items]

        def text_progress(n_windows_done: int, n_windows: int | None) -> None:
            assert n_windows is not None
            progress(len(texts) * n_windows_done // n_windows, len(texts))

        with NETWORK_LOCK:
            windows = [self.splitter.split(text) for text in texts]
            outputs = self._encode([part for text in windows for part in text.parts], text_progress)
        widths = self.header.get("layers", {})
        layers = {}
        if MIDDLE_LAYER in widths:
            layers[MIDDLE_LAYER] = _pool_each_text(outputs[1], windows)
        if WORDS_LAYER in widths:
            layers[WORDS_LAYER] = _term_frequencies(windows, widths[WORDS_LAYER])
        problems, caveats = self._problems_and_caveats(windows)
        problems |= {row: NOT_UNICODE for row, item in enumerate(items) if SURROGATE.search(item)}
        return Embedded(
            x=_pool_each_text(outputs[0], windows),
            layers=layers,
            blank_or_noise=np.array([ORDINARY if text else BLANK for text in texts], np.uint8),
            problems=problems,
            caveats=caveats,
        )

    def _add_graph(self, model: Any) -> None:
        self.graph, token_format = text_graph.store_encoder(model)
        _, middle = self.graph.run(token_format.inputs([[]]))
        self.header["token_format"] = token_format._asdict()
        self.header["layers"] = {MIDDLE_LAYER: middle.shape[1]}

    def _encode(self, windows: list[Any], progress: ProgressCallback) -> list[Array]:
        """Return the embedding of each window, and then with a graph its middle layer."""
        order: list[int] = []
        batches = []
        for rows, outputs in (self._encode_tokens if self.graph else self._encode_texts)(windows):
            order.extend(rows)
            batches.append(outputs)
            progress(len(order), len(windows))
        original_order = np.argsort(order)
        return [np.concatenate(output)[original_order] for output in zip(*batches, strict=True)]

    def _encode_tokens(self, windows: list[list[int]]) -> Iterator[tuple[Array, list[Array]]]:
        """Yield the indices of each batch of windows, and its outputs."""
        network: Any = self.graph
        max_tokens = text_graph.TOKENS_PER_CPU_BATCH
        if self.use_original:
            network = sentence_models.TokenNetwork(self._original())
            if network.model.device.type != "cpu":
                max_tokens = text_graph.TOKENS_PER_GPU_BATCH
        token_format = self.token_format
        for rows in token_format.batches(windows, max_tokens):
            yield rows, network.run(token_format.inputs([windows[row] for row in rows]))

    def _encode_texts(self, windows: list[str]) -> Iterator[tuple[Array, list[Array]]]:
        """Yield the same for windows that the original tokenizes itself."""
        by_length = np.argsort([len(text) for text in windows], kind="stable")
        for start in range(0, len(windows), TEXTS_PER_PROGRESS_STEP):
            rows = by_length[start : start + TEXTS_PER_PROGRESS_STEP]
            texts = [windows[row] for row in rows]
            yield rows, [self._original().encode(texts, show_progress_bar=False).astype(np.float32)]

    def _problems_and_caveats(
        self, windows: list[Windows]
    ) -> tuple[dict[int, str], dict[int, str]]:
        """Return what could not be read of each text, by its index."""
        cut = f"the text is cut after its first {self.splitter.max_tokens:,} tokens"
        if "max_tokens" not in self.header:
            cut += f". {FIT_AGAIN}"
        caveats = {row: cut for row, text in enumerate(windows) if text.is_cut}
        max_share = self.header.get("max_unknown_share", MAX_UNKNOWN_SHARE)
        unknown = [row for row, text in enumerate(windows) if text.unknown_share > max_share]
        if "max_unknown_share" in self.header:
            return dict.fromkeys(unknown, UNKNOWN_TEXT), caveats
        return {}, caveats | dict.fromkeys(unknown, f"{UNKNOWN_TEXT}. {FIT_AGAIN}")

    def _original(self) -> Any:
        """Return the sentence-transformers model, which is loaded and verified on first use."""
        if self._model is None:
            self._model = sentence_models.load_verified_model(self.header, self.device)
        return self._model


def _pool_each_text(outputs: Array, windows: list[Windows]) -> Array:
    """Return a row for each text, from a row for each of their windows."""
    ends = np.cumsum([len(text.parts) for text in windows])
    by_text = zip(np.split(outputs, ends[:-1]), windows, strict=True)
    return np.array([_pool_windows(rows, text.n_tokens) for rows, text in by_text], np.float32)


def _pool_windows(embeddings: Array, n_tokens: list[int]) -> Array:
    """Return the windows' mean, weighted by their tokens and rescaled to their mean length."""
    if len(embeddings) == 1:
        return embeddings[0]
    mean = np.average(embeddings, axis=0, weights=n_tokens)
    length = np.average(np.linalg.norm(embeddings, axis=1), weights=n_tokens)
    return mean * length / (np.linalg.norm(mean) or 1)


def _term_frequencies(windows: list[Windows], n_buckets: int) -> Array:
    """Return 1 + log(count) of each text's token ids modulo `n_buckets`, or 0 for none."""
    frequencies = np.zeros((len(windows), n_buckets), np.float32)
    for row, text in enumerate(windows):
        ids = np.concatenate(text.parts).astype(int)
        buckets, counts = np.unique(ids % n_buckets, return_counts=True)
        frequencies[row, buckets] = 1 + np.log(counts)
    return frequencies


def _encodable(cell: str) -> str:
    """Return "" for a missing value, and "?" for each lone surrogate, which tokenizers refuse."""
    return "" if cell in MISSING_VALUES else cell.encode(errors="replace").decode()
