"""The kernel head: a layer of landmarks in a Gaussian kernel's feature space, then a ridge."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat
from scipy.linalg import blas, cho_solve, cholesky, lapack
from scipy.special import log_softmax

from nusa.arrays import Array, State, blocks, class_means, in_blocks, unit_rows
from nusa.heads.base import Head
from nusa.heads.landmarks import choose_landmarks
from nusa.parameters import MethodParameters

JITTER, RIDGE = 0.001, 0.01
HELD_OUT = 2000  # rows whose leave-one-out values standardise the signs and set the temperature


class KernelRecipe(MethodParameters):
    landmarks: int = Field(default=2000, ge=1, le=10_000)
    width: PositiveFloat = 4.0  # in mean squared distances of a row to its class mean
    unit_length: bool | Literal["auto"] = "auto"  # auto: for embeddings

    def settled(self, n_classes: int, embeddings: bool) -> Self:
        auto = self.unit_length == "auto"
        return self.model_copy(update={"unit_length": embeddings}) if auto else self


class KernelHead(Head):
    """φ(x) = L⁻¹k(x), with k the kernel to the landmarks and LLᵀ their own kernel matrix.

    ‖φ(x)‖ is Eq. 4's ratio for the layer whose rows are the landmarks, so 1 − ‖φ(x)‖² is the share
    of x in its null space.
    """

    fitted = ("centre", "directions", "shrink", "unit", "landmarks", "dual", "usual", "sharpness")

    def __init__(self, recipe: KernelRecipe, seed: int) -> None:
        self.recipe, self.seed = recipe, seed

    def fit(self, x: Array, y: Array) -> Self:
        rng, n_classes = np.random.default_rng(self.seed), y.max() + 1
        x = unit_rows(x) if self.recipe.unit_length is True else x
        self._fit_metric(x, y)
        points = in_blocks(self._place, x, x.shape[1])
        chosen = choose_landmarks(points, y, self.recipe.landmarks, rng)
        self.landmarks = chosen.points
        self._factorise()

        m = len(self.landmarks)
        products, targets = np.zeros((m, m), order="F"), np.zeros((m, n_classes))
        for rows in blocks(len(x), m):
            k = self._kernel(points[rows])
            blas.dsyrk(1.0, k.T, 1.0, products, overwrite_c=True)
            targets += k.T @ (y[rows, None] == np.arange(n_classes))
        products += np.triu(products, 1).T
        gram = self._features(self._features(products).T)  # ΦᵀΦ
        ridge = cholesky(gram + RIDGE * np.eye(m), lower=True, check_finite=False)
        self.dual = self._inverse.T @ cho_solve((ridge, True), self._inverse @ targets)

        sample = rng.permutation(len(x))[:HELD_OUT]
        share, outputs = self._left_out(points[sample], y[sample], chosen.of_row[sample], ridge)
        signs = _signs(share, outputs)
        self.usual = np.stack([signs.mean(0), np.maximum(signs.std(0), 1e-6)])
        self.sharpness = _sharpness(outputs, y[sample])
        return self

    def logits(self, x: Array) -> Array:
        def outputs(rows: Array) -> Array:
            return self._kernel(self._points(rows)) @ self.dual

        return self.sharpness * in_blocks(outputs, x, len(self.landmarks))

    def signs(self, x: Array) -> Array:
        """(rows, 2): the log null-space share and the outputs' error, both standardised."""

        def of(rows: Array) -> Array:
            k = self._kernel(self._points(rows))
            return _signs(1 - (self._features(k) ** 2).sum(1), k @ self.dual)

        return (in_blocks(of, x, len(self.landmarks)) - self.usual[0]) / self.usual[1]

    def state(self) -> State:
        return {name: getattr(self, name) for name in self.fitted}

    def restore(self, state: State) -> None:
        for name in self.fitted:
            setattr(self, name, state[name])
        self._factorise()

    def _fit_metric(self, x: Array, y: Array) -> None:
        residuals = x - class_means(x, y)[y]
        variances, self.directions = np.linalg.eigh(residuals.T @ residuals / len(x))
        variances = variances.clip(0)
        mean = variances.mean() or 1.0
        self.centre, self.shrink = x.mean(0), 1 - np.sqrt(mean / (variances + mean))
        self.unit = np.array(
            [np.sqrt(self.recipe.width * ((variances * (1 - self.shrink) ** 2).sum() or 1))]
        )

    def _place(self, x: Array) -> Array:
        x = x - self.centre
        return (x - (x @ self.directions * self.shrink) @ self.directions.T) / self.unit

    def _points(self, x: Array) -> Array:
        return self._place(unit_rows(x) if self.recipe.unit_length is True else x)

    def _kernel(self, points: Array) -> Array:
        exponent = points @ (2 * self.landmarks.T)
        exponent -= (points**2).sum(1)[:, None]
        exponent -= (self.landmarks**2).sum(1)
        return np.exp(exponent.clip(-60, 0, out=exponent), out=exponent)

    def _factorise(self) -> None:
        own = self._kernel(self.landmarks) + JITTER * np.eye(len(self.landmarks))
        self._inverse = lapack.dtrtri(cholesky(own, lower=True), lower=True)[0]

    def _features(self, k: Array) -> Array:
        return blas.dtrmm(1.0, self._inverse, k.T, lower=True).T

    def _left_out(self, points: Array, y: Array, own: Array, ridge: Array) -> tuple[Array, Array]:
        k = self._kernel(points)
        phi = self._features(k)
        column = self._inverse.T[own] * (own >= 0)[:, None]
        share = (
            1 - (phi**2).sum(1) + (phi * column).sum(1) ** 2 / np.maximum((column**2).sum(1), 1e-30)
        )
        leverage = (blas.dtrsm(1.0, ridge, phi.T, lower=True) ** 2).sum(0)[:, None]
        one_hot = y[:, None] == np.arange(self.dual.shape[1])
        return share, (k @ self.dual - leverage * one_hot) / (1 - leverage)


def _signs(share: Array, outputs: Array) -> Array:
    error = (outputs**2).sum(1) - 2 * outputs.max(1) + 1
    return np.column_stack([np.log(share.clip(1e-12)), error])


def _sharpness(outputs: Array, y: Array) -> Array:
    grid = np.geomspace(1, 50, 30)
    losses = [-log_softmax(s * outputs, axis=1)[np.arange(len(y)), y].mean() for s in grid]
    return grid[[np.argmin(losses)]]
