"""Cut a text into windows that an encoder can read, and find how much of it is unknown tokens."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple


class Windows(NamedTuple):
    """The parts of one text that are embedded separately."""

    parts: Sequence[Any]  # texts, or lists of token ids
    n_tokens: list[int]  # of each part
    is_cut: bool  # whether the end of the text is left unread
    unknown_share: float  # of the tokens or of their characters, whichever is greater


class Tokens(NamedTuple):
    """The tokens of one text, without special ones."""

    ids: list[int]
    spans: list[tuple[int, int]]  # the start and end of each in the text; empty if not known
    words: list[int | None]  # the index of each one's word; empty if not known


class WindowSplitter:
    """Splits texts between words, for a sentence-transformers model that is given texts.

    Parameters
    ----------
    model : SentenceTransformer
        The encoder.
    max_tokens : int or None
        How much of a text is read, if that is more than one window. None reads one window.
    """

    def __init__(self, model: Any, max_tokens: int | None) -> None:
        self._tokenizer = model.tokenizer
        self.fast_tokenizer = _untruncated_copy(model.tokenizer)
        self.unknown_id = _unknown_id(model.tokenizer)
        self.window_size = self._window_size(model)
        self.max_tokens = self.window_size
        # Only a fast tokenizer tells where in the text a window ends.
        if max_tokens and self.fast_tokenizer:
            self.max_tokens = max(max_tokens, self.window_size)

    def split(self, text: str) -> Windows:
        """Return the text's windows. A text that needs only one is passed on unchanged."""
        tokens = self._tokenize(text)
        n_read = int(min(len(tokens.ids), self.max_tokens))
        texts = [text]
        n_tokens = [n_read]
        if n_read > self.window_size:
            ranges = _window_ranges(tokens.words[:n_read], int(self.window_size))
            texts = [text[tokens.spans[r[0]][0] : tokens.spans[r[-1]][1]] for r in ranges]
            n_tokens = [len(window) for window in ranges]
        return Windows(
            parts=texts,
            n_tokens=n_tokens,
            is_cut=n_read < len(tokens.ids),
            unknown_share=unknown_share(text, tokens, self.unknown_id),
        )

    def _tokenize(self, text: str) -> Tokens:
        if self.fast_tokenizer is None:
            ids = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
            return Tokens(ids=ids, spans=[], words=[])
        encoding = self.fast_tokenizer.encode(text, add_special_tokens=False)
        return Tokens(ids=encoding.ids, spans=encoding.offsets, words=encoding.word_ids)

    def _window_size(self, model: Any) -> float:
        """Return how many tokens fit beside the special tokens and the prompt."""
        if model.max_seq_length in (None, math.inf):  # as for static word embeddings
            return math.inf
        prompt = model.prompts.get(model.default_prompt_name) or ""
        n_reserved = self._tokenizer.num_special_tokens_to_add() + len(self._tokenize(prompt).ids)
        return max(model.max_seq_length - n_reserved, 1)


def unknown_share(text: str, tokens: Tokens, unknown_id: int | None) -> float:
    """Return the share of the tokens that are unknown, or of their characters if that is greater.

    Characters count too, since a sentence without spaces can be a single unknown token.
    """
    if unknown_id not in tokens.ids:
        return 0.0
    if not tokens.spans:
        return tokens.ids.count(unknown_id) / len(tokens.ids)
    unknown_lengths = []
    known_lengths = []
    for token_id, (start, end) in zip(tokens.ids, tokens.spans, strict=True):
        if token_id == unknown_id:
            unknown_lengths.append(max(end - start, 1))
        elif any(map(str.isalnum, text[start:end])):  # punctuation does not tell the meaning
            known_lengths.append(end - start)
    lengths = unknown_lengths + known_lengths
    return max(len(unknown_lengths) / len(lengths), sum(unknown_lengths) / sum(lengths))


def _window_ranges(words: list[Any], size: int) -> list[range]:
    """Return consecutive ranges of at most `size` tokens, which split no word that fits in one."""
    ranges = []
    start = 0
    while start + size < len(words):
        end = start + size
        word_start = bisect_left(words, words[end], lo=start, hi=end)
        if word_start > start:
            end = word_start
        ranges.append(range(start, end))
        start = end
    return [*ranges, range(start, len(words))]


def _untruncated_copy(tokenizer: Any) -> Any:
    """Return a copy of the `tokenizers.Tokenizer` in a fast tokenizer, or None for a slow one."""
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    try:
        copy = type(backend).from_str(backend.to_str())
    except Exception:  # which is also what tokenizers raises for a part written in Python
        return None
    copy.no_truncation()
    copy.no_padding()
    return copy


def _unknown_id(tokenizer: Any) -> int | None:
    """Return the id of the unknown token, from a tokenizer of transformers or of tokenizers."""
    if hasattr(tokenizer, "unk_token_id"):
        return tokenizer.unk_token_id
    token = getattr(tokenizer.model, "unk_token", None)
    return tokenizer.token_to_id(token) if token else None
