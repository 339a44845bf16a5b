"""PyOD's autoencoder and variational autoencoder."""

from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Size, require_samples
from nusa.support.arrays import Array
from nusa.support.config import Hyperparameters

LayerWidths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class _TrainingParameters(Hyperparameters):
    """The parameters that both autoencoders have, with the same defaults."""

    lr: PositiveFloat = 0.001
    batch_size: int = Field(default=32, ge=2)
    dropout_rate: float = Field(default=0.2, ge=0, lt=1)


class Reconstruction(Adapter):
    """The base of the detectors whose score is a network's reconstruction error.

    Attributes
    ----------
    kept_columns_ : array of int
        The columns that the network sees.
    """

    def check_size(self, size: Size) -> None:
        """Require one full batch, since PyOD drops a partial one."""
        require_samples(size, self.parameters.batch_size - 1)

    def _fit(self, x: Array, y: Array) -> None:
        self.kept_columns_ = self.varying_columns(x)
        super()._fit(x[:, self.kept_columns_], y)

    def _score(self, x: Array) -> Array:
        return super()._score(x[:, self.kept_columns_])

    @staticmethod
    def varying_columns(x: Array) -> Array:
        """Return the indices of the columns that vary. PyOD would divide the others by 1e-8."""
        return np.flatnonzero(np.ptp(x, axis=0))


class AutoEncoder(Reconstruction):
    """The reconstruction error of an autoencoder.

    Source: Aggarwal (2015), computed by PyOD. With z the standardized sample::

        score(x) = ‖z − decoder(encoder(z))‖

    Departures: it is seeded and runs on the CPU, and constant columns are dropped.

    Parameters
    ----------
    lr : float, default=0.001
        Adam's learning rate.
    batch_size : int, default=32
        The number of samples in a training step.
    dropout_rate : float, default=0.2
        The share of hidden units that are dropped in training.
    epoch_num : int, default=10
        The number of epochs.
    hidden_neuron_list : tuple of int, default=(64, 32)
        The widths of the encoder's layers. The decoder mirrors them.
    batch_norm : bool, default=True
        Whether the hidden layers have batch normalization.
    """

    source = "Aggarwal, 2015 (PyOD)"
    pyod_class = "auto_encoder.AutoEncoder"

    class Parameters(_TrainingParameters):
        """The parameters of `AutoEncoder`."""

        epoch_num: PositiveInt = 10
        hidden_neuron_list: LayerWidths = (64, 32)
        batch_norm: bool = True


class VAE(Reconstruction):
    """The reconstruction error of a variational autoencoder.

    Source: Kingma and Welling (2014), computed by PyOD. With z the standardized sample::

        loss = mean squared error + beta · min(KL divergence, capacity)
        score(x) = ‖z − decoder(h)‖      with h drawn from encoder(z)

    PyOD draws h while scoring too, and at its default capacity the KL term has no gradient.

    Departures: it is seeded and runs on the CPU, and constant columns are dropped.

    Parameters
    ----------
    lr : float, default=0.001
        Adam's learning rate.
    batch_size : int, default=32
        The number of samples in a training step.
    dropout_rate : float, default=0.2
        The share of hidden units that are dropped in training.
    epoch_num : int, default=30
        The number of epochs.
    encoder_neuron_list : tuple of int, default=(128, 64, 32)
        The widths of the encoder's hidden layers.
    decoder_neuron_list : tuple of int, default=(32, 64, 128)
        The widths of the decoder's hidden layers.
    latent_dim : int, default=2
        The dimension of h.
    batch_norm : bool, default=False
        Whether the hidden layers have batch normalization.
    beta : float, default=1.0
        The weight of the KL term.
    capacity : float, default=0.0
        The value at which the KL term is clipped.
    """

    source = "Kingma and Welling, 2014 (PyOD)"
    pyod_class = "vae.VAE"

    class Parameters(_TrainingParameters):
        """The parameters of `VAE`."""

        epoch_num: PositiveInt = 30
        encoder_neuron_list: LayerWidths = (128, 64, 32)
        decoder_neuron_list: LayerWidths = (32, 64, 128)
        latent_dim: PositiveInt = 2
        batch_norm: bool = False
        beta: NonNegativeFloat = 1.0
        capacity: NonNegativeFloat = 0.0
