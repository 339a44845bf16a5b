"""The detector of `nusa-auto` for embeddings, as part of an ONNX graph."""

from nusa.detectors.auto import backbone_score, broad_classes
from nusa.detectors.auto.embedding import EmbeddingDetector
from nusa.export import kernel
from nusa.export.graph import Value


def score(detector: EmbeddingDetector, x: Value, head: kernel.HeadValues) -> Value:
    """Mirror `EmbeddingDetector._score_output`."""
    if detector.backbone_score_ is not None:
        log_share = kernel.log_null_space_share(detector.classifier_, head)
        return _backbone_score(detector.backbone_score_, x, log_share)
    assert detector.broad_classes_ is not None
    largest_cosine = (x.normalize_rows() @ detector.class_directions_.T).max()
    penalty = (broad_classes.START - largest_cosine).at_least(0.0) * detector.broad_classes_.slope_
    return kernel.score(detector, x, head) + penalty


def _backbone_score(fitted: backbone_score.BackboneScore, x: Value, log_share: Value) -> Value:
    """Mirror `BackboneScore.score`."""
    logits = x @ fitted.weight_.T + fitted.bias_
    largest = logits.max()
    lead = largest - logits.sum() / float(len(fitted.bias_))
    components = x.graph.column_stack(
        log_share,
        -largest,
        -lead / (x - fitted.centre_).length().at_least(backbone_score.MIN_LENGTH),
        -x.length().at_least(backbone_score.MIN_LENGTH).log(),
    )
    z = (components - fitted.component_mean_) / fitted.component_std_
    return z @ backbone_score.WEIGHTS[:, None]
