"""A text encoder as a model file holds it: its tokenizer, and its network as an ONNX graph."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nusa.preprocessing.onnx_graph import StoredGraph, are_close, check_graph, trace_graph
from nusa.preprocessing.sentence_models import PROBE_TEXT, TokenNetwork
from nusa.preprocessing.text_windows import Tokens, Windows, WindowSplitter, unknown_share
from nusa.support.arrays import Array, State
from nusa.support.errors import InputError, summarize_error
from nusa.support.optional import MissingLibraryError, import_optional, missing_extra

TOKENIZER = "tokenizer"  # among the stored arrays: the bytes of its JSON
TOKEN_IDS = "input_ids"
ATTENTION_MASK = "attention_mask"
MAX_STORED_BYTES = 500_000_000  # enough for the multilingual MiniLM
FLOAT32_BYTES = 4

TOKENS_PER_CPU_BATCH = 512  # more is no faster, and takes more memory
TOKENS_PER_GPU_BATCH = 16_384
TRIAL_TEXTS = (PROBE_TEXT, "No.", "Über 3 MILLION unplayable songs were e-mailed to me, twice! 👎")


class TokenFormat(NamedTuple):
    """How the tokens of a window are given to the network."""

    window_size: int  # without the special tokens
    prefix: list[int]  # the special tokens, such as [CLS] before the text and [SEP] after it
    suffix: list[int]
    padding_id: int
    unknown_id: int | None

    def inputs(self, windows: Sequence[Sequence[int]]) -> dict[str, Array]:
        """Return the network's inputs for some windows, padded to the longest."""
        rows = [[*self.prefix, *window, *self.suffix] for window in windows]
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self.padding_id, np.int64)
        ids[mask] = np.concatenate(rows)
        return {TOKEN_IDS: ids, ATTENTION_MASK: mask.astype(np.int64)}

    def batches(self, windows: Sequence[Sequence[int]], max_tokens: int) -> Iterator[Array]:
        """Yield the indices of windows of similar length, which need little padding together."""
        lengths = np.array([len(window) for window in windows]) + len(self.prefix + self.suffix)
        remaining = np.argsort(-lengths, kind="stable")
        while len(remaining):
            size = max(max_tokens // lengths[remaining[0]], 1)
            yield remaining[:size]
            remaining = remaining[size:]


class TokenSplitter:
    """Splits texts into windows of token ids, with the tokenizer among the stored arrays.

    Every window but the last is full, so that an exported graph can split the ids alike.
    """

    def __init__(self, state: State, token_format: TokenFormat, max_tokens: int) -> None:
        tokenizers = import_optional("tokenizers", "serve", "Running the model's encoder")
        if not hasattr(tokenizers.Tokenizer, "encode"):  # as in its release 1.0
            purpose = f"tokenizers {tokenizers.__version__} is too new. The model's encoder"
            raise MissingLibraryError(missing_extra("serve", purpose))
        self.tokenizer = tokenizers.Tokenizer.from_str(state[TOKENIZER].tobytes().decode())
        self.unknown_id = token_format.unknown_id
        self.window_size = token_format.window_size
        self.max_tokens = max(max_tokens, self.window_size)

    def split(self, text: str) -> Windows:
        """Return the text's windows. An empty text has one, which is empty."""
        encoding = self.tokenizer.encode(text, add_special_tokens=False)
        tokens = Tokens(ids=encoding.ids, spans=encoding.offsets, words=[])
        ids = tokens.ids[: self.max_tokens]
        size = self.window_size
        parts = [ids[start : start + size] for start in range(0, len(ids), size)] or [ids]
        return Windows(
            parts=parts,
            n_tokens=[len(part) for part in parts],
            is_cut=len(ids) < len(tokens.ids),
            unknown_share=unknown_share(text, tokens, self.unknown_id),
        )


def store_encoder(model: Any) -> tuple[StoredGraph, TokenFormat]:
    """Return the checked graph of a sentence-transformers model that is on the CPU.

    The graph's `state` has the tokenizer too. If there can be no graph, `InputError` says why.
    """
    n_bytes = FLOAT32_BYTES * sum(weight.numel() for weight in model.parameters())
    if n_bytes > MAX_STORED_BYTES:
        raise InputError(f"It takes more than {MAX_STORED_BYTES / 1e6:g} MB.")
    network = TokenNetwork(model)
    splitter = WindowSplitter(model, max_tokens=None)
    tokenizer = splitter.fast_tokenizer
    if tokenizer is None:
        raise InputError("Its tokenizer runs only in Python.")
    token_format = _token_format(splitter, model.tokenizer.pad_token_id or 0)

    texts = trial_texts(token_format.window_size)
    encodings = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    windows = [encoding.ids[: token_format.window_size] for encoding in encodings]
    batches: list[list[list[int]]] = [windows, windows[:1], [[]]]
    inputs = [token_format.inputs(batch) for batch in batches]
    expected = _outputs(network, inputs)
    if not are_close(expected[0][:1], [model.encode(texts, show_progress_bar=False)]):
        raise InputError("It reads more than a text's tokens, such as a prompt.")

    example = token_format.inputs(windows[:2])
    state = trace_graph(model, network.forward, example, free_axes=("batch", "tokens"))
    state[TOKENIZER] = np.frombuffer(tokenizer.to_str().encode(), np.uint8)
    graph = StoredGraph(state, extra="text")
    check_graph(graph, zip(inputs, expected, strict=True))
    return graph, token_format


def trial_texts(window_size: int) -> list[str]:
    """Return made-up texts to check a graph with. The last is longer than a window."""
    return [*TRIAL_TEXTS, " ".join([PROBE_TEXT] * (window_size // len(PROBE_TEXT.split()) + 1))]


def _token_format(splitter: WindowSplitter, padding_id: int) -> TokenFormat:
    encoding = splitter.fast_tokenizer.encode(PROBE_TEXT)
    own_tokens = np.flatnonzero(np.equal(encoding.special_tokens_mask, 0))
    return TokenFormat(
        window_size=int(splitter.window_size),
        prefix=encoding.ids[: own_tokens[0]],
        suffix=encoding.ids[own_tokens[-1] + 1 :],
        padding_id=padding_id,
        unknown_id=splitter.unknown_id,
    )


def _outputs(network: TokenNetwork, inputs: Sequence[Mapping[str, Array]]) -> list[list[Array]]:
    try:
        return [network.run(batch) for batch in inputs]
    except Exception as error:  # the model's modules may need any other input
        raise InputError(f"It cannot be run on token ids ({summarize_error(error)}).") from error
