"""The detector of `nusa-auto` for embeddings."""

from typing import Self

from nusa.classifiers import basis
from nusa.classifiers.kernel import KernelHead, KernelOutput
from nusa.classifiers.linear import LinearHead
from nusa.detectors.auto.backbone_score import BackboneScore
from nusa.detectors.auto.broad_classes import BroadClassPenalty
from nusa.detectors.auto.outlier_examples import Geometry
from nusa.detectors.nusa_kernel import NuSAKernel
from nusa.io.limits import MAX_CELLS
from nusa.support.arrays import Array, balanced_subset, normalize_rows
from nusa.support.disclosure import Disclosure


class EmbeddingDetector(NuSAKernel):
    """The score of `nusa-kernel` plus `BroadClassPenalty`; with a last layer, `BackboneScore`.

    Attributes
    ----------
    broad_classes_ : BroadClassPenalty or None
        None with the backbone's last layer.
    backbone_score_ : BackboneScore or None
        None without it.
    """

    stored_parts = (("broad_classes_", BroadClassPenalty), ("backbone_score_", BackboneScore))
    disclosure = Disclosure(
        "summaries",
        "The mean direction of each class, the scale of each score component, and any last layer "
        "of the backbone with its mean input.",
    )

    broad_classes_: BroadClassPenalty | None = None
    backbone_score_: BackboneScore | None = None

    def fit_with_layer(self, x: Array, y: Array, layer: LinearHead) -> Self:
        """Fit the kernel head, and the score that also reads the backbone's last layer."""
        x, y = self._validate_training_data(x, y)
        self.fit(x, y)
        leave_one_out = self.classifier_.leave_one_out_
        self.broad_classes_ = None
        self.backbone_score_ = BackboneScore().fit(
            x[leave_one_out.indices], leave_one_out.null_space_share, layer
        )
        return self

    def geometry(self, x: Array, output: KernelOutput) -> Geometry:
        """Return where the samples of a forward pass lie, for comparing them with outliers."""
        return Geometry(
            points=self.classifier_.space_.transform(x),
            squared_landmark_distance=output.squared_landmark_distance,
        )

    def leave_one_out_geometry(self, x: Array) -> Geometry:
        """Return the same for some of the training samples `x`, as if they were new."""
        leave_one_out = self.classifier_.leave_one_out_
        return Geometry(
            points=self.classifier_.space_.transform(x[leave_one_out.indices]),
            squared_landmark_distance=leave_one_out.squared_landmark_distance,
        )

    def _fit_new_classifier(self, x: Array, y: Array) -> KernelHead:
        if x.size <= MAX_CELLS:
            return super()._fit_new_classifier(x, y)
        # The landmarks would come from these samples anyway. All others would only refine the
        # regression, at many times the cost.
        rows = balanced_subset(y, basis.MAX_BASIS_CELLS // x.shape[1], self.seed)
        head = super()._fit_new_classifier(x[rows], y[rows])
        leave_one_out = head.leave_one_out_
        head.leave_one_out_ = leave_one_out._replace(indices=rows[leave_one_out.indices])
        return head

    def _fit(self, x: Array, y: Array) -> None:
        super()._fit(x, y)
        rows = self.classifier_.leave_one_out_.indices
        cosines = self._leave_one_out_cosines(x[rows], y[rows], self.classifier_.direction_sums_)
        self.broad_classes_ = BroadClassPenalty().fit(cosines)
        self.backbone_score_ = None

    def _score_output(self, x: Array, output: KernelOutput) -> Array:
        if self.backbone_score_ is not None:
            share = self.classifier_.nystroem_.null_space_share(output.kernel)
            return self.backbone_score_.score(x, share)
        assert self.broad_classes_ is not None
        penalty = self.broad_classes_.penalty(normalize_rows(x) @ self.class_directions_.T)
        return super()._score_output(x, output) + penalty
