"""The kernel head: a layer of landmarks in a Gaussian kernel's feature space, then a ridge."""

from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat
from scipy.linalg import blas, cho_solve, cholesky, lapack
from scipy.special import log_softmax

from nusa.arrays import Array, State, blocks, in_blocks
from nusa.heads.base import Head
from nusa.heads.landmarks import choose_landmarks
from nusa.heads.metric import Metric
from nusa.parameters import MethodParameters

JITTER, RIDGE = 0.03, 0.02
HELD_OUT = 2000  # training rows whose leave-one-out readings are kept


class KernelRecipe(MethodParameters):
    landmarks: int = Field(default=1500, ge=1, le=10_000)
    width: PositiveFloat = 3.0  # in mean squared distances of a row to its class mean
    unit_length: bool | Literal["auto"] = "auto"  # auto: for embeddings

    def settled(self, n_classes: int, embeddings: bool) -> Self:
        auto = self.unit_length == "auto"
        return self.model_copy(update={"unit_length": embeddings}) if auto else self


class Reading(NamedTuple):
    """What the two layers make of some rows."""

    share: Array  # of the row in the first layer's null space
    gap: Array  # the squared distance to the nearest landmark, in widths
    outputs: Array  # (rows, classes), near a one-hot vector for a known row


class KernelHead(Head):
    """φ(x) = L⁻¹k(x), with k the kernel to the landmarks and LLᵀ their own kernel matrix.

    ‖φ(x)‖ is Eq. 4's ratio for the layer whose rows are the landmarks, so 1 − ‖φ(x)‖² is the share
    of x in its null space. The second layer is a ridge regression from φ to one-hot labels.
    """

    sample: Array  # after `fit`: some training rows,
    left_out: Reading  # and their readings as if each had not been among them

    def __init__(self, recipe: KernelRecipe, seed: int) -> None:
        self.recipe, self.seed = recipe, seed

    def fit(self, x: Array, y: Array) -> Self:
        rng, labels = np.random.default_rng(self.seed), np.arange(y.max() + 1)
        self.metric = Metric.fit(x, y, self.recipe.width, self.recipe.unit_length is True)
        self.landmarks, of_row = choose_landmarks(x, y, self.metric, self.recipe.landmarks, rng)
        self.__dict__.pop("_inverse", None)

        m = len(self.landmarks)
        products, targets = np.zeros((m, m), order="F"), np.zeros((m, len(labels)))
        for rows in blocks(len(x), m):
            k = _kernel(self._squared_distances(x[rows]))
            blas.dsyrk(1.0, k.T, 1.0, products, overwrite_c=True)
            targets += k.T @ (y[rows, None] == labels)
        gram = self._features(self._features(products + np.triu(products, 1).T).T)  # ΦᵀΦ
        ridge = cholesky(gram + RIDGE * np.eye(m), lower=True, check_finite=False)
        self.dual = self._inverse.T @ cho_solve((ridge, True), self._inverse @ targets)

        self.sample = rows_kept = rng.permutation(len(x))[:HELD_OUT]
        one_hot = y[rows_kept, None] == labels
        self.left_out = self._leave_out(x[rows_kept], one_hot, of_row[rows_kept], ridge)
        self.sharpness = _sharpness(self.left_out.outputs, one_hot)
        return self

    def logits(self, x: Array) -> Array:
        def outputs(rows: Array) -> Array:
            return _kernel(self._squared_distances(rows)) @ self.dual

        return self.sharpness * in_blocks(outputs, x, len(self.landmarks))

    def read(self, x: Array) -> Reading:
        """Of a block of rows: it takes a number for each row and landmark."""
        squared = self._squared_distances(x)
        gap, k = squared.min(1), _kernel(squared)
        phi = self._features(k)
        return Reading(1 - np.einsum("ij,ij->i", phi, phi), gap, k @ self.dual)

    def state(self) -> State:
        own = {"landmarks": self.landmarks, "dual": self.dual, "sharpness": self.sharpness}
        return own | self.metric._asdict()

    def restore(self, state: State) -> None:
        self.metric = Metric(*(state[name] for name in Metric._fields))
        self.landmarks, self.dual = state["landmarks"], state["dual"]
        self.sharpness = state["sharpness"]

    @cached_property
    def _inverse(self) -> Array:
        """L⁻¹."""
        own = _kernel(_squared(self.landmarks, self.landmarks))
        own[np.diag_indices_from(own)] = 1 + JITTER
        return lapack.dtrtri(cholesky(own, lower=True, check_finite=False), lower=True)[0]

    def _squared_distances(self, x: Array) -> Array:
        return _squared(self.metric.place(x), self.landmarks)

    def _features(self, k: Array) -> Array:
        return blas.dtrmm(1.0, self._inverse, k.T, lower=True).T

    def _leave_out(self, x: Array, one_hot: Array, own: Array, ridge: Array) -> Reading:
        """In closed form: without the row's `own` landmark, and without its part in the ridge."""
        squared, seeds = self._squared_distances(x), np.flatnonzero(own >= 0)
        k = _kernel(squared.copy())
        phi = self._features(k)
        share = 1 - (phi**2).sum(1)
        alone = self._inverse.T[own[seeds]]  # the direction that only that landmark spans
        share[seeds] += (phi[seeds] * alone).sum(1) ** 2 / (alone**2).sum(1)
        if len(self.landmarks) > 1:
            squared[seeds, own[seeds]] = np.inf
        leverage = (blas.dtrsm(1.0, ridge, phi.T, lower=True) ** 2).sum(0)[:, None]
        outputs = (k @ self.dual - leverage * one_hot) / (1 - leverage)
        return Reading(share, squared.min(1), outputs)


def _squared(a: Array, b: Array) -> Array:
    left = np.column_stack([a, (a * a).sum(1), np.ones(len(a))])
    return left @ np.column_stack([-2 * b, np.ones(len(b)), (b * b).sum(1)]).T


def _kernel(squared: Array) -> Array:
    """exp(−squared), in its place. It stops short of numbers so small that arithmetic is slow."""
    np.negative(squared.clip(0, 60, out=squared), out=squared)
    return np.exp(squared, out=squared)


def _sharpness(outputs: Array, one_hot: Array) -> Array:
    """The factor that makes the softmax of held-out outputs likeliest.

    As in Platt's scaling the targets fall a little short of 1, so that rows which were all
    classified correctly do not make for certainty.
    """
    doubt = 1 / (len(outputs) + 2)
    targets = (1 - doubt) * one_hot + doubt / one_hot.shape[1]
    factors = np.geomspace(0.5, 50, 40)
    fits = [(targets * log_softmax(factor * outputs, axis=1)).sum() for factor in factors]
    return factors[[np.argmax(fits)]]
