"""Kernel PCA with a Gaussian kernel on unit-length features."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from nusa.classifiers.nystroem import gaussian_kernel_in_place
from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.logit_detector import LogitDetector
from nusa.support.arrays import Array, apply_in_batches, float64_batches, normalize_rows
from nusa.support.distances import squared_distances
from nusa.support.moments import n_axes_explaining, principal_axes

MIN_EIGENVALUE = 1e-12  # of the landmarks' kernel matrix, as in the authors' code


class KernelPCA(LogitDetector):
    """The reconstruction error of PCA in an approximate kernel feature space.

    The kernel is exp(−γ ‖a − b‖²), on features at length one. With φ a map to M numbers that
    approximates it, μ the mean of φ in training, and P the projection on the principal components::

        score(x) = ‖(I − P)(φ(x) − μ)‖

    The defaults are the authors' for a ResNet-50 on ImageNet. For a ResNet-18 on CIFAR-10, their
    earlier paper takes random Fourier features with γ = 2 and an explained variance of 0.8.

    Parameters
    ----------
    approximation : {"nystroem", "fourier"}, default="nystroem"
        φ is the Nyström map whose landmarks are the M training samples with the least
        log Σ exp(logits), or M random Fourier features.
    n_components : int, default=2048
        M. A Nyström map has at most one for each training sample.
    gamma : float, default=0.15
        γ.
    explained_variance : float, default=0.995
        P takes the fewest components that explain this share of the variance.
    """

    source = "Fang et al., 2024 and 2025"
    tuning_grid: ClassVar = {"gamma": (0.15, 2), "explained_variance": (0.995, 0.8)}

    class Parameters(NetworkHyperparameters):
        """The parameters of `KernelPCA`."""

        approximation: Literal["nystroem", "fourier"] = "nystroem"
        n_components: int = Field(default=2048, ge=2, le=10_000)
        gamma: PositiveFloat = 0.15
        explained_variance: float = Field(default=0.995, gt=0, lt=1)

    def setup(self, features: Array, labels: Array) -> None:
        """Find φ, μ and the principal components."""
        if self.parameters.approximation == "nystroem":
            self._fit_nystroem_map(features, labels)
        else:
            self._draw_fourier_map(features.shape[1])

        # One pass, since φ is costly. It has a length near one, so the subtraction loses little.
        total = np.zeros(len(self.basis_))
        products = np.zeros((len(self.basis_), len(self.basis_)))
        for _, mapped in float64_batches(features, self._map, values_per_row=len(self.basis_)):
            total += mapped.sum(axis=0)
            products += mapped.T @ mapped
        self.mean_ = total / len(features)
        variances, axes = principal_axes(products - np.outer(total, self.mean_))
        n_principal = n_axes_explaining(variances, self.parameters.explained_variance)
        self.components_ = np.ascontiguousarray(axes[:, :n_principal])

    def score(self, features: Array, logits: Array) -> Array:
        """Return the reconstruction error."""
        return apply_in_batches(self._error, features, values_per_row=len(self.basis_))

    def _fit_nystroem_map(self, features: Array, labels: Array) -> None:
        batches = self.training_batches(features, labels)
        energies = np.concatenate([self._energy(batch) for batch, _, _ in batches])
        least_confident = np.argsort(-energies, kind="stable")[: self.parameters.n_components]
        self.basis_ = normalize_rows(features[least_confident])
        eigenvalues, eigenvectors = principal_axes(self._kernel(self.basis_))
        self.normalization_ = eigenvectors / np.sqrt(eigenvalues.clip(min=MIN_EIGENVALUE))

    def _draw_fourier_map(self, n_features: int) -> None:
        rng = np.random.default_rng(self.seed)
        n_components = self.parameters.n_components
        self.basis_ = rng.normal(0, np.sqrt(2 * self.parameters.gamma), (n_components, n_features))
        self.phases_ = rng.uniform(0, 2 * np.pi, n_components)

    def _kernel(self, directions: Array) -> Array:
        return gaussian_kernel_in_place(
            self.parameters.gamma * squared_distances(directions, self.basis_)
        )

    def _map(self, features: Array) -> Array:
        """Return φ."""
        directions = normalize_rows(features)
        if self.parameters.approximation == "nystroem":
            return self._kernel(directions) @ self.normalization_
        return np.sqrt(2 / len(self.basis_)) * np.cos(directions @ self.basis_.T + self.phases_)

    def _error(self, features: Array) -> Array:
        centred = self._map(features) - self.mean_
        reconstructed = centred @ self.components_ @ self.components_.T
        return np.linalg.norm(centred - reconstructed, axis=1)
