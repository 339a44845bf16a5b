"""A text encoder as the start of an exported graph: from token ids to embeddings and layers."""

from typing import NamedTuple

import numpy as np

from nusa.export.encoder import EncoderExport, EncoderValues
from nusa.export.graph import Graph, Value
from nusa.io.images import BLANK, ORDINARY
from nusa.preprocessing.embedder import Embedded
from nusa.preprocessing.text_encoder import MIDDLE_LAYER, WORDS_LAYER, TextEncoder
from nusa.preprocessing.text_graph import ATTENTION_MASK, TOKEN_IDS, TOKENIZER, trial_texts
from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa.support.logger import SILENT


class _Windows(NamedTuple):
    """The windows of all texts, one text after the other."""

    ids: Value  # (windows, tokens)
    mask: Value
    indices: Value  # (rows, most windows of a text): those of each text, and then its last again
    weights: Value  # of the same shape: each window's share of its text's tokens


class TextEncoderExport(EncoderExport):
    """Mirrors `TextEncoder.embed`. It takes whole texts' tokens, as the tokenizer pads them."""

    caveat = (
        "The file takes the token ids of the tokenizer in its metadata. It sees no characters, so "
        "it scores some texts in an unknown script that `predict` refuses."
    )

    def __init__(self, encoder: TextEncoder) -> None:
        if encoder.graph is None:
            raise InputError(
                f"The model holds only the name of its encoder, {encoder.header['sentences']}, so "
                "that cannot be exported. A model of an earlier release gets it if fitted again."
            )
        self.encoder = encoder
        self.network = encoder.graph
        self.format = encoder.token_format
        self.n_special = len(self.format.prefix) + len(self.format.suffix)

    def add_to(self, graph: Graph) -> EncoderValues:
        """Declare the token ids and their mask as inputs, and return the encoder's outputs."""
        ids = graph.input(TOKEN_IDS, np.int64, "tokens")
        mask = graph.input(ATTENTION_MASK, np.int64, "tokens")
        n_tokens = (mask.sum() - self.n_special).at_least(0)
        n_read = n_tokens.op("Min", self.encoder.splitter.max_tokens)
        windows = self._split(ids, n_tokens, n_read)
        outputs = graph.inline(self.network.to_onnx(), windows.ids, windows.mask)
        x, middle = (_pool(output.cast(np.float64), windows) for output in outputs)

        positions = _range(graph, _n_columns(ids)) - len(self.format.prefix)
        is_read = (positions > -1).op("And", n_read > positions)
        layers = {MIDDLE_LAYER: middle}
        if n_buckets := self.encoder.header["layers"].get(WORDS_LAYER):
            layers[WORDS_LAYER] = _term_frequencies(ids, is_read, n_buckets)
        return EncoderValues(
            x=x,
            layers=layers,
            blank_or_noise=(n_tokens > 0).where(ORDINARY, BLANK),
            has_problem=self._has_problem(ids, mask, n_tokens),
        )

    def trials(self) -> tuple[dict[str, Array], Embedded]:
        """Return the inputs for texts of no, one and several windows, and their embeddings."""
        texts = ["", *trial_texts(self.format.window_size)]
        splitter = self.encoder.splitter
        ids = [np.concatenate(splitter.split(text).parts).astype(int).tolist() for text in texts]
        return self.format.inputs(ids), self.encoder.embed(texts, SILENT.progress(""))

    def metadata(self) -> dict[str, str]:
        """Return the tokenizer, as the JSON that the library `tokenizers` reads."""
        return {TOKENIZER: self.network.state[TOKENIZER].tobytes().decode()}

    def _split(self, ids: Value, n_tokens: Value, n_read: Value) -> _Windows:
        """Mirror `TokenSplitter.split`. Each window gets the special tokens of its text."""
        graph = ids.graph
        size = self.format.window_size
        n_prefix = len(self.format.prefix)
        longest = n_read.op("ReduceMax", keepdims=0).at_least(1)
        starts = _range(graph, longest, step=size)
        lengths = (n_read - starts).at_least(0).op("Min", size)  # (rows, windows)
        weights = lengths.at_least(starts.op("Equal", 0).cast(np.int64)).cast(np.float64)

        # These have the axes (rows, windows, tokens). A place counts from a window's first word.
        places = _range(graph, longest.op("Min", size) + self.n_special) - n_prefix
        beyond_end = places - lengths.op("Unsqueeze", [2])
        in_text = (places > -1).where(places + starts.op("Unsqueeze", [1]), places)
        in_suffix = beyond_end + n_tokens.op("Unsqueeze", [2])
        columns = (beyond_end > -1).where(in_suffix, in_text) + n_prefix
        flat_columns = columns.op("Min", _n_columns(ids) - 1).op("Flatten", axis=1)
        window_ids = ids.op("GatherElements", flat_columns, axis=1).op("Reshape", _shape(columns))
        mask = beyond_end.op("Less", len(self.format.suffix)).cast(np.int64)

        is_used = (weights > 0.0).op("Reshape", [-1])
        indices = is_used.cast(np.int64).op("CumSum", 0) - 1
        return _Windows(
            ids=window_ids.op("Flatten", axis=2).op("Compress", is_used, axis=0),
            mask=mask.op("Flatten", axis=2).op("Compress", is_used, axis=0),
            indices=indices.op("Reshape", _shape(weights)),
            weights=weights / weights.sum(),
        )

    def _has_problem(self, ids: Value, mask: Value, n_tokens: Value) -> Value:
        """Return whether a row is mostly unknown tokens, or was not tokenized as it must be."""
        prefix, suffix = self.format.prefix, self.format.suffix
        n_wrong = (mask.columns([0]).op("Less", 1 if self.n_special else 0)).count_true()
        columns = [n_tokens * 0 + place for place in range(len(prefix))]
        columns += [n_tokens + place for place in range(len(prefix), self.n_special)]
        for column, token in zip(columns, [*prefix, *suffix], strict=True):
            found = ids.op("GatherElements", column.op("Min", _n_columns(ids) - 1), axis=1)
            n_wrong += found.op("Equal", token).op("Not").count_true()
        if self.format.unknown_id is None:
            return n_wrong > 0.0
        n_unknown = ids.op("Equal", self.format.unknown_id).op("And", mask > 0).count_true()
        most_unknown = n_tokens.cast(np.float64) * self.encoder.header["max_unknown_share"]
        return (n_wrong > 0.0).op("Or", n_unknown > most_unknown)


def _pool(outputs: Value, windows: _Windows) -> Value:
    """Mirror `text_encoder._pool_each_text`."""

    def mean(values: Value) -> Value:
        weighted = windows.indices.index_into(values) * windows.weights.op("Unsqueeze", [2])
        return weighted.op("ReduceSum", [1], keepdims=0)

    return mean(outputs).normalize_rows() * mean(outputs.length())


def _term_frequencies(ids: Value, is_read: Value, n_buckets: int) -> Value:
    """Mirror `text_encoder._term_frequencies`."""
    zeros = ids.cast(np.float64).zero_column() + np.zeros(n_buckets)
    buckets = ids.op("Mod", n_buckets)
    counts = zeros.op("ScatterElements", buckets, is_read.cast(np.float64), axis=1, reduction="add")
    return (counts > 0.0).where(counts.log() + 1.0, 0.0)


def _range(graph: Graph, stop: Value, step: int = 1) -> Value:
    return graph.op("Range", 0, stop, step)


def _shape(values: Value) -> Value:
    return values.op("Shape")


def _n_columns(values: Value) -> Value:
    return _shape(values).op("Gather", 1)
