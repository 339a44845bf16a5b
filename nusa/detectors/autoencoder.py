"""PyOD's autoencoder and variational autoencoder."""

from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Size, require_rows
from nusa.support.arrays import Array
from nusa.support.config import Hyperparameters

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class Optimisation(Hyperparameters):
    lr: PositiveFloat = 0.001
    batch_size: int = Field(default=32, ge=2)
    dropout_rate: float = Field(default=0.2, ge=0, lt=1)


class Reconstruction(Adapter):
    """The distance from a standardised row to its reconstruction.

    Departures: seeded, on the CPU, and constant columns are dropped, since PyOD would divide
    them by 1e-8.
    """

    def check_size(self, size: Size) -> None:
        require_rows(size, self.parameters.batch_size - 1)  # PyOD drops a partial batch

    def _fit(self, x: Array, y: Array) -> None:
        self.live = self.varying_columns(x)
        super()._fit(x[:, self.live], y)

    def _score(self, x: Array) -> Array:
        return super()._score(x[:, self.live])

    @staticmethod
    def varying_columns(x: Array) -> Array:
        return np.flatnonzero(np.ptp(x, axis=0))


class AutoEncoder(Reconstruction):
    source = "Aggarwal, 2015 (PyOD)"
    path = "auto_encoder.AutoEncoder"

    class Parameters(Optimisation):
        epoch_num: PositiveInt = 10
        hidden_neuron_list: Widths = (64, 32)
        batch_norm: bool = True


class VAE(Reconstruction):
    """At capacity 0 the KL term has no gradient. The code is sampled while scoring too."""

    source = "Kingma and Welling, 2014 (PyOD)"
    path = "vae.VAE"

    class Parameters(Optimisation):
        epoch_num: PositiveInt = 30
        encoder_neuron_list: Widths = (128, 64, 32)
        decoder_neuron_list: Widths = (32, 64, 128)
        latent_dim: PositiveInt = 2
        batch_norm: bool = False
        beta: NonNegativeFloat = 1.0
        capacity: NonNegativeFloat = 0.0
