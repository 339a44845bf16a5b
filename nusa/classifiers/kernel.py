"""The kernel head: a layer of landmarks in a Gaussian kernel's feature space, then a ridge."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat

from nusa.classifiers.base import Head, fit_sharpness
from nusa.classifiers.landmarks import choose_landmarks
from nusa.classifiers.metric import Metric
from nusa.support.arrays import Array, State, apply_in_batches, batch_slices
from nusa.support.config import Hyperparameters

JITTER, RIDGE = 0.03, 0.02
FARTHEST = 60.0  # in squared widths
FAR_VOTE, FADE = 0.1, 16.0
PANEL = 128
HELD_OUT = 2000  # training rows whose leave-one-out readings are kept


class KernelHyperparameters(Hyperparameters):
    landmarks: Annotated[int, Field(ge=1, le=10_000)] | Literal["auto"] = "auto"
    width: PositiveFloat = 3.0  # in mean squared distances of a row to its class mean
    unit_length: bool | Literal["auto"] = "auto"  # auto: for embeddings

    def resolved(self, n_classes: int, embeddings: bool) -> Self:
        auto = self.unit_length == "auto"
        return self.model_copy(update={"unit_length": embeddings}) if auto else self

    def most_landmarks(self, n_classes: int) -> int:
        """The cost of a row grows with their square, so only many classes get many."""
        return min(max(30 * n_classes, 1200), 2000) if self.landmarks == "auto" else self.landmarks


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

    fitted = ("landmarks", "labels", "dual", "sharpness")
    sample: Array  # after `fit`: some training rows,
    left_out: Reading  # and their readings as if each had not been among them

    def __init__(self, hyperparameters: KernelHyperparameters, seed: int) -> None:
        self.hyperparameters, self.seed = hyperparameters, seed

    def fit(self, x: Array, y: Array) -> Self:
        from scipy.linalg import cho_solve, cholesky  # which predicting does without

        rng, labels = np.random.default_rng(self.seed), np.arange(y.max() + 1)
        self.metric = Metric.fit(
            x, y, self.hyperparameters.width, self.hyperparameters.unit_length is True
        )
        most = self.hyperparameters.most_landmarks(len(labels))
        self.landmarks, of_row = choose_landmarks(x, y, self.metric, most, rng)
        self.labels = y[of_row >= 0][np.argsort(of_row[of_row >= 0])]  # of the landmarks
        self.__dict__.pop("_panels", None)

        m = len(self.landmarks)
        products, targets = np.zeros((m, m)), np.zeros((m, len(labels)))
        for rows in batch_slices(len(x), m):
            k = _kernel(self._squared_distances(x[rows]))
            products += k.T @ k  # not by SciPy's BLAS, whose threads would hinder NumPy's
            targets += k.T @ (y[rows, None] == labels)
        gram = self.features(self.features(products).T)  # ΦᵀΦ
        ridge = cholesky(gram + RIDGE * np.eye(m), lower=True, check_finite=False)
        inverse = self.features(np.eye(m))  # L⁻ᵀ
        self.dual = inverse @ cho_solve((ridge, True), inverse.T @ targets)

        self.sample = rows_kept = rng.permutation(len(x))[:HELD_OUT]
        one_hot = y[rows_kept, None] == labels
        self.left_out = self._leave_out(x[rows_kept], one_hot, of_row[rows_kept], inverse, ridge)
        self.sharpness = fit_sharpness(self.left_out.outputs, one_hot)
        return self

    def logits(self, x: Array) -> Array:
        def outputs(rows: Array) -> Array:
            squared = self._squared_distances(rows)
            nearest, index = squared.argmin(1), np.arange(len(rows))
            k = _kernel(squared)
            outputs = k @ self.dual
            # Far from all landmarks the outputs fade to noise, and the nearest one decides.
            outputs[index, self.labels[nearest]] += FAR_VOTE * (1 - k[index, nearest]) ** FADE
            return outputs

        return self.sharpness * apply_in_batches(outputs, x, len(self.landmarks))

    def read(self, x: Array) -> Reading:
        """Of a block of rows: it takes a number for each row and landmark."""
        squared = self._squared_distances(x)
        gap, k = squared.min(1), _kernel(squared)
        inside = np.sum([np.einsum("ij,ij->i", phi, phi) for phi in self._feature_panels(k)], 0)
        return Reading(1 - inside, gap, k @ self.dual)

    def state(self) -> State:
        return {name: getattr(self, name) for name in self.fitted} | self.metric._asdict()

    def restore(self, state: State) -> None:
        self.metric = Metric(*(state[name] for name in Metric._fields))
        for name in self.fitted:
            setattr(self, name, state[name])

    def features(self, k: Array) -> Array:
        """φ, from the kernel to the landmarks."""
        return np.hstack(list(self._feature_panels(k)))

    def _feature_panels(self, k: Array) -> Iterator[Array]:
        return (k[:, : len(panel)] @ panel for panel in self._panels)

    @cached_property
    def _panels(self) -> list[Array]:
        """The columns of L⁻ᵀ, a few at a time, without the zeros below them."""
        own = _kernel(_squared(self.landmarks, self.landmarks))
        own[np.diag_indices_from(own)] = 1 + JITTER
        upper, inverse, panels = np.linalg.cholesky(own).T, np.zeros_like(own), []
        for start in range(0, len(own), PANEL):
            part = slice(start, start + PANEL)
            inverse[part, part] = corner = np.linalg.inv(upper[part, part])
            inverse[:start, part] = inverse[:start, :start] @ upper[:start, part] @ -corner
            panels.append(inverse[: part.stop, part].copy())
        return panels

    def _squared_distances(self, x: Array) -> Array:
        return _squared(self.metric.place(x), self.landmarks)

    def _leave_out(
        self, x: Array, one_hot: Array, own: Array, inverse: Array, ridge: Array
    ) -> Reading:
        """In closed form: without the row's `own` landmark, and without its part in the ridge."""
        from scipy.linalg import blas

        squared, seeds = self._squared_distances(x), np.flatnonzero(own >= 0)
        k = _kernel(squared.copy())
        phi = self.features(k)
        share = 1 - (phi**2).sum(1)
        alone = inverse[own[seeds]]  # the direction that only that landmark spans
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
    np.negative(squared.clip(0, FARTHEST, out=squared), out=squared)
    return np.exp(squared, out=squared)
