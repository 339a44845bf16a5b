"""The kernel head: kernel ridge regression on one-hot labels, with a Nyström approximation."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat

from nusa.classifiers.base import Classification, Classifier
from nusa.classifiers.basis import Basis, fit_basis
from nusa.classifiers.kernel_space import KernelSpace
from nusa.classifiers.landmarks import landmark_of_each_sample
from nusa.classifiers.nystroem import NystroemMap, gaussian_kernel_in_place
from nusa.classifiers.temperature import fit_inverse_temperature
from nusa.support.arrays import Array, State, batch_slices, is_varying, normalize_rows
from nusa.support.config import Hyperparameters
from nusa.support.disclosure import Disclosure
from nusa.support.distances import squared_distances_to

RIDGE_PENALTY = 0.02
MAX_LEAVE_ONE_OUT_SAMPLES = 2000

# With landmarks="auto". The cost of a prediction grows with the square of their number.
LANDMARKS_PER_CLASS = 30
MIN_AUTO_LANDMARKS = 1200
MAX_AUTO_LANDMARKS = 2000

# The class of the nearest landmark gets a bonus of WEIGHT · (1 − its kernel value) ** EXPONENT.
NEAREST_VOTE_WEIGHT = 0.1
NEAREST_VOTE_EXPONENT = 16.0


class KernelHyperparameters(Hyperparameters):
    """The parameters of the kernel head.

    Parameters
    ----------
    landmarks : int or "auto"
        The largest number of landmarks. "auto" is 30 for each class, within 1,200 to 2,000.
    width : float
        The squared bandwidth of the kernel, as a multiple of the mean squared distance from a
        sample to the mean of its class.
    unit_length : bool or "auto"
        Scale each sample to length one. "auto" does so for embeddings.
    """

    landmarks: Annotated[int, Field(ge=1, le=10_000)] | Literal["auto"] = "auto"
    width: PositiveFloat = 3.0
    unit_length: bool | Literal["auto"] = "auto"

    def resolved(self, n_classes: int, embeddings: bool) -> Self:
        """Return a copy in which `unit_length` is true or false."""
        if self.unit_length == "auto":
            return self.model_copy(update={"unit_length": embeddings})
        return self

    def max_landmarks(self, n_classes: int) -> int:
        """Return the largest number of landmarks for this many classes."""
        if self.landmarks != "auto":
            return self.landmarks
        return min(max(LANDMARKS_PER_CLASS * n_classes, MIN_AUTO_LANDMARKS), MAX_AUTO_LANDMARKS)


@dataclass(frozen=True)
class KernelOutput(Classification):
    """A classification with the kernel head's intermediate results."""

    kernel: Array  # (n_samples, n_landmarks)
    squared_landmark_distance: Array  # (n_samples,): to the nearest landmark
    regression: Array  # (n_samples, n_classes): near a one-hot vector for a known sample


class LeaveOneOut(NamedTuple):
    """What the head would compute for some training samples if each had been left out."""

    indices: Array  # of those samples among the training samples
    null_space_share: Array
    squared_landmark_distance: Array
    regression: Array


class KernelHead(Classifier[KernelOutput]):
    """A kernel ridge classifier that also tells how much of a sample it cannot represent.

    In scikit-learn's terms it is close to whitening, `Nystroem` and `Ridge(0.02,
    fit_intercept=False)`, fitted to one-hot labels, with temperature scaling:

    1. `KernelSpace` whitens and scales the samples, so that the kernel is exp(−‖a − b‖²).
    2. `choose_landmarks` picks the basis points. k(x) is the kernel between x and each of them.
       If they would give training values back, steps 1 and 2 are fitted to `mask_samples`' copy.
    3. `NystroemMap` gives the features φ(x) = L⁻¹ k(x).
    4. A ridge regression maps φ(x) to the one-hot label.
    5. The class of the nearest landmark gets 0.1 · (1 − their kernel value)¹⁶ added to its output.
       That is nearly 0 among the landmarks. Far from them, where all outputs fade, it decides.
    6. The outputs times an inverse temperature are the logits, and the largest is the class. The
       temperature is fitted on leave-one-out outputs, which have a closed form.

    Seen as a network, step 3 is a layer whose weights are the landmarks in the kernel's feature
    space. That space has infinitely many dimensions, so the layer always has a null space, and
    1 − ‖φ(x)‖² is the share of x that lies in it. The detector `NuSAKernel` reads that share.

    Parameters
    ----------
    hyperparameters : KernelHyperparameters
        The number of landmarks, the kernel's width, and whether samples are scaled to length one.
    seed : int
        Decides the landmarks.

    Attributes
    ----------
    space_ : KernelSpace
        The transformer of step 1.
    landmarks_ : ndarray of shape (n_landmarks, n_features)
        The basis points, in that space.
    landmark_labels_ : ndarray of shape (n_landmarks,)
        Their classes.
    nystroem_ : NystroemMap
        The feature map of step 3.
    dual_coef_ : ndarray of shape (n_landmarks, n_classes)
        Steps 3 and 4 as one matrix: the regression's output is k(x) @ dual_coef_.
    inverse_temperature_ : ndarray of shape (1,)
        The factor of step 6.
    direction_sums_ : ndarray of shape (n_classes, n_features)
        The sum of each class's masked samples at length one, with `unit_length`. It is not saved.
    leave_one_out_ : LeaveOneOut
        For up to 2,000 training samples. It is not saved.
    """

    stored_attributes = ("landmarks_", "landmark_labels_", "dual_coef_", "inverse_temperature_")
    disclosure = Disclosure(
        "mixtures",
        "Landmarks with their classes, each a mixture of up to five neighbouring samples, from "
        "which some samples may be recovered. A landmark can show one sample's categories. Also "
        "the mean and the covariance.",
    )

    def __init__(self, hyperparameters: KernelHyperparameters, seed: int) -> None:
        self.hyperparameters = hyperparameters
        self.seed = seed

    def fit(self, x: Array, y: Array) -> Self:
        """Choose the landmarks, solve the ridge regression and fit the temperature."""
        space = KernelSpace(self.hyperparameters.width, self.hyperparameters.unit_length is True)
        max_landmarks = self.hyperparameters.max_landmarks(y.max() + 1)
        return self.fit_on_basis(x, y, fit_basis(x, y, space, max_landmarks, self.seed))

    def fit_on_basis(self, x: Array, y: Array, basis: Basis) -> Self:
        """Fit with a space and landmarks that were made from the same samples."""
        n_classes = y.max() + 1
        self.space_ = basis.space
        self.direction_sums_ = self._sum_directions_by_class(basis.masked_x, y[basis.rows])
        landmarks = basis.landmarks
        anchors = landmarks.anchors
        self.landmarks_ = landmarks.points
        self.landmark_labels_ = y[anchors]
        self._prepare_landmarks()

        ridge = self._solve_ridge(x, y)
        self.dual_coef_ = ridge.dual_coef

        indices = basis.rng.permutation(basis.rows)[:MAX_LEAVE_ONE_OUT_SAMPLES]
        one_hot = y[indices, None] == np.arange(n_classes)
        self.leave_one_out_ = self._leave_one_out(x, indices, one_hot, anchors, ridge)
        self.inverse_temperature_ = fit_inverse_temperature(self.leave_one_out_.regression, one_hot)
        return self

    def forward(self, x: Array) -> KernelOutput:
        """Return the classes and logits of a batch, with the kernel that they came from."""
        squared = self._squared_landmark_distances(x)
        rows = np.arange(len(x))
        nearest = squared.argmin(axis=1)
        squared_to_nearest = squared[rows, nearest]
        kernel = gaussian_kernel_in_place(squared)
        regression = kernel @ self.dual_coef_

        vote = NEAREST_VOTE_WEIGHT * (1 - kernel[rows, nearest]) ** NEAREST_VOTE_EXPONENT
        with_vote = regression.copy()
        with_vote[rows, self.landmark_labels_[nearest]] += vote
        logits = self.inverse_temperature_ * with_vote
        return KernelOutput(
            predicted=logits.argmax(axis=1),
            logits=logits,
            kernel=kernel,
            squared_landmark_distance=squared_to_nearest,
            regression=regression,
        )

    def batches(self, n_samples: int) -> list[slice]:
        """Return slices whose kernel with the landmarks takes little memory."""
        return batch_slices(n_samples, values_per_row=len(self.landmarks_))

    def state(self) -> State:
        """Return the fitted state as named arrays."""
        return super().state() | self.space_.state()

    def restore(self, state: State) -> None:
        """Take the arrays that `state()` returned, in place of fitting."""
        super().restore(state)
        self.space_ = KernelSpace()
        self.space_.restore(state)
        self._prepare_landmarks()

    def _sum_directions_by_class(self, x: Array, y: Array) -> Array:
        """Return the sum of each class's samples at length one; zeros unless for embeddings."""
        sums = np.zeros((y.max() + 1, x.shape[1]))
        if not self.space_.unit_length:
            return sums
        for label in range(len(sums)):
            directions = normalize_rows(x[y == label])
            # The mean of one sample would be that sample, which a model file must not hold.
            if is_varying(directions).any():
                sums[label] = directions.sum(axis=0)
        return sums

    def _prepare_landmarks(self) -> None:
        self.nystroem_ = NystroemMap(self.landmarks_)
        self._squared_distances = squared_distances_to(self.landmarks_)

    def _squared_landmark_distances(self, x: Array) -> Array:
        return self._squared_distances(self.space_.transform(x))

    def _solve_ridge(self, x: Array, y: Array) -> "_RidgeSolution":
        """Solve (ΦᵀΦ + penalty · I) w = ΦᵀY, where Φ = K L⁻ᵀ and Y is the one-hot labels.

        K is the kernel between all samples and the landmarks. Only KᵀK and KᵀY are needed, so K is
        never in memory as a whole.
        """
        from scipy.linalg import cho_solve, cholesky  # slow to import, and not needed to predict

        n_landmarks = len(self.landmarks_)
        classes = np.arange(y.max() + 1)
        kt_k = np.zeros((n_landmarks, n_landmarks))
        kt_y = np.zeros((n_landmarks, len(classes)))
        for rows in self.batches(len(x)):
            kernel = gaussian_kernel_in_place(self._squared_landmark_distances(x[rows]))
            kt_k += kernel.T @ kernel
            kt_y += kernel.T @ (y[rows, None] == classes)

        identity = np.eye(n_landmarks)
        kernel_to_features = self.nystroem_.matrix()
        phit_phi = self.nystroem_.transform(self.nystroem_.transform(kt_k).T)
        phit_y = kernel_to_features.T @ kt_y
        factor = cholesky(phit_phi + RIDGE_PENALTY * identity, lower=True, check_finite=False)
        weights = cho_solve((factor, True), phit_y)
        return _RidgeSolution(
            dual_coef=kernel_to_features @ weights,
            kernel_to_features=kernel_to_features,
            cholesky_factor=factor,
        )

    def _leave_one_out(
        self, x: Array, indices: Array, one_hot: Array, anchors: Array, ridge: "_RidgeSolution"
    ) -> LeaveOneOut:
        """Return the results for `x[indices]` as if each had not been a training sample.

        A training sample looks more familiar than a new one in two ways. The regression was fitted
        to it, and it may be the anchor of a landmark. Both are undone in closed form.
        """
        from scipy.linalg import blas

        landmark_of_sample = landmark_of_each_sample(anchors, len(x))
        anchor_rows = np.flatnonzero(landmark_of_sample[indices] >= 0)
        own_landmarks = landmark_of_sample[indices][anchor_rows]

        squared = self._squared_landmark_distances(x[indices])
        kernel = gaussian_kernel_in_place(squared.copy())
        features = self.nystroem_.transform(kernel)

        # Row j of L⁻ᵀ is the direction that only landmark j spans. Without that landmark, the
        # part of φ along it falls into the null space.
        null_space_share = 1 - (features**2).sum(axis=1)
        lost_directions = ridge.kernel_to_features[own_landmarks]
        along_lost = (features[anchor_rows] * lost_directions).sum(axis=1)
        null_space_share[anchor_rows] += along_lost**2 / (lost_directions**2).sum(axis=1)
        if len(self.landmarks_) > 1:
            squared[anchor_rows, own_landmarks] = np.inf

        # For ridge regression, the output without sample i is (ŷ_i − h_i y_i) / (1 − h_i), where
        # h_i = φ_iᵀ (ΦᵀΦ + penalty · I)⁻¹ φ_i is its leverage.
        solved = blas.dtrsm(1.0, ridge.cholesky_factor, features.T, lower=True)
        leverage = (solved**2).sum(axis=0)[:, None]
        regression = (kernel @ self.dual_coef_ - leverage * one_hot) / (1 - leverage)
        return LeaveOneOut(
            indices=indices,
            null_space_share=null_space_share,
            squared_landmark_distance=squared.min(axis=1),
            regression=regression,
        )


class _RidgeSolution(NamedTuple):
    dual_coef: Array
    kernel_to_features: Array  # L⁻ᵀ
    cholesky_factor: Array  # of ΦᵀΦ + penalty · I
