"""The recipe of `nusa-auto` for embeddings, as part of an ONNX graph."""

from nusa.detectors.auto import embedding
from nusa.export import kernel
from nusa.export.graph import Value


def score(recipe: embedding.EmbeddingRecipe, x: Value, head: kernel.HeadValues) -> Value:
    """Mirror `EmbeddingRecipe._score_output`."""
    return kernel.score(recipe, x, head)
