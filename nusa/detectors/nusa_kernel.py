"""NuSA in a kernel's feature space, where a layer always has a null space."""

from typing import Self

import numpy as np

from nusa.classifiers.kernel import KernelHead, KernelHyperparameters, Reading
from nusa.classifiers.linear import LinearHead
from nusa.detectors.base import Size, require_rows
from nusa.detectors.on_head import SavedWithHead, UsesBackboneLayer
from nusa.support.arrays import Array, apply_in_batches, is_varying, normalize_rows

WEIGHTS = np.array([1, 1, 1, 0.7, 8])
FLOORS = (1e-9, 1e-3, 1e-6, 1e-4)  # under each sign's logarithm or root
# Where training rows hardly differ in a sign, a small step in it must not drown the others.
LEAST_SPREAD = 0.05


class NuSAKernel(SavedWithHead, UsesBackboneLayer):
    """Σ weight · z, over signs of an outlier, each standardised by its leave-one-out values.

    1. The log of the row's share in the null space: NuSA's own sign, and also the predictive
       variance of a Gaussian process.
    2. The log squared distance to the nearest landmark, which goes on where the share nears 1.
    3. The distance from the outputs to the nearest one-hot vector.
    4. For embeddings, the log of one minus the largest cosine to a class's mean direction.
    5. Given the backbone's own last layer, minus its largest logit.

    The defaults were chosen on validation rows; see docs/results.md.
    """

    source = "This project, after NuSA"
    Parameters = KernelHyperparameters
    head: KernelHead
    fitted = ("towards", "own_weight", "own_bias", "usual")
    _layer: LinearHead | None = None

    def new_head(self) -> KernelHead:
        return KernelHead(self.parameters, self.seed)

    def check_size(self, size: Size) -> None:
        require_rows(size, 1)

    def fit_with_layer(self, x: Array, y: Array, layer: LinearHead) -> Self:
        self._layer = layer
        return self.fit(x, y)

    def _fit(self, x: Array, y: Array) -> None:
        # Without a layer the largest logit is always zero, and so says nothing.
        layer, self._layer = self._layer or LinearHead(np.zeros((1, x.shape[1])), np.zeros(1)), None
        self.own_weight, self.own_bias = layer.last_layer()
        sample, sums = self.head.sample, np.zeros((y.max() + 1, x.shape[1]))
        for label in range(len(sums)) if self.head.metric.unit_length[0] else ():
            rows = normalize_rows(x[y == label])
            # The mean of one row would be that row, which a model file must not hold.
            sums[label] = rows.sum(0) * is_varying(rows).any()
        self.towards = normalize_rows(sums)
        rows, own = normalize_rows(x[sample]), sums[y[sample]]
        cosines = rows @ self.towards.T
        left_out = (rows * normalize_rows(own - rows)).sum(1) * own.any(1)
        cosines[np.arange(len(rows)), y[sample]] = left_out
        signs = self._signs(x[sample], self.head.left_out, cosines.max(1))
        self.usual = np.stack([signs.mean(0), np.maximum(signs.std(0), LEAST_SPREAD)])

    def _score(self, x: Array) -> Array:
        def score(rows: Array) -> Array:
            cosines = (normalize_rows(rows) @ self.towards.T).max(1)
            signs = self._signs(rows, self.head.read(rows), cosines)
            return (signs - self.usual[0]) / self.usual[1] @ WEIGHTS

        return apply_in_batches(score, x, len(self.head.landmarks))

    def _signs(self, x: Array, reading: Reading, cosines: Array) -> Array:
        share, gap, outputs = reading
        error = (outputs**2).sum(1) - 2 * outputs.max(1) + 1
        signs = (
            np.log(share.clip(FLOORS[0])),
            np.log(gap.clip(0) + FLOORS[1]),
            np.sqrt(error.clip(0) + FLOORS[2]),
            np.log(1 - cosines + FLOORS[3]),
            -(x @ self.own_weight.T + self.own_bias).max(1),
        )
        return np.column_stack(signs)
