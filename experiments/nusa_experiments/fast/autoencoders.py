"""PyOD builds and scores its autoencoders; a compiled kernel trains them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nusa.detectors.adapter import seeded
from nusa.detectors.autoencoder import Reconstruction
from nusa.detectors.base import Detector
from nusa.support.arrays import Array, apply_in_batches
from nusa.support.compiled import aligned_zeros
from nusa_experiments.evaluation.jobs import Context
from nusa_experiments.fast import autoencoder_kernel as kernel
from nusa_experiments.fast.lanes import WIDTH
from nusa_experiments.fast.path import PerSplitPath


class Autoencoders(PerSplitPath):
    def serves(self, detector: Detector, context: Context) -> bool:
        # Above capacity 0 the VAE's KL term has a gradient, which the kernel lacks.
        return isinstance(detector, Reconstruction) and not getattr(
            detector.parameters, "capacity", 0
        )

    def score(self, detector: Reconstruction, x: Array, queries: Array) -> Array | None:
        columns = detector.varying_columns(x)
        if len(x) < detector.parameters.batch_size or not len(columns):
            return None
        x, queries = x[:, columns], queries[:, columns]
        mean, spread = x.mean(0), x.std(0) + 1e-8
        x, queries = (np.ascontiguousarray((a - mean) / spread, np.float32) for a in (x, queries))
        with seeded(detector.seed), flushing_denormals(), torch.no_grad():
            estimator = detector.build()
            estimator.feature_size = len(columns)
            estimator.build_model()
            _train(estimator, x, np.random.default_rng(detector.seed))
            model = estimator.model.eval()

            def error(rows: Array) -> Array:
                output = model(torch.from_numpy(rows))
                rebuilt = output[0] if isinstance(output, tuple) else output
                return np.linalg.norm(rows - rebuilt.numpy(), axis=1)

            return apply_in_batches(error, queries, 2048)


class FlatModel:
    """A PyOD model's parameters in the kernel's arrays."""

    def __init__(self, model: Any, batch_size: int) -> None:
        layout, start, group = [], 0, _groups(model.feature_size)
        # Each tensor, and where its numbers are in flat `state`, or in a flat row of `running`.
        self.places: list[tuple[Tensor, Array]] = []
        self.statistics: list[tuple[Tensor, int, Array]] = []
        for kind, linears, norm in _layers(model):
            n_in, sizes = linears[0].in_features, [linear.out_features for linear in linears]
            layout.append((kind, n_in, sum(sizes), start, group))
            units, rows = np.arange(sum(sizes)), n_in + kernel.EXTRA_ROWS
            firsts = 3 * (start + units // WIDTH * rows) * WIDTH + units % WIDTH
            places = firsts[:, None] + 3 * WIDTH * np.arange(rows)
            for linear, own in zip(linears, np.split(places, len(linears)), strict=True):
                self.places += [(linear.weight, own[:, :n_in]), (linear.bias, own[:, n_in])]
            if norm:
                scale, shift = places[:, n_in + kernel.SCALE], places[:, n_in + kernel.SHIFT]
                self.places += [(norm.weight, scale), (norm.bias, shift)]
                for row, tensor in enumerate([norm.running_mean, norm.running_var]):
                    self.statistics.append((tensor, row, group * WIDTH + units))
            start, group = start + _groups(len(units)) * rows, group + _groups(len(units))

        self.layout = np.array(layout)
        self.state = aligned_zeros(3 * start, WIDTH, np.float32)
        self.running = np.zeros((3, group, WIDTH), np.float32)
        self.work = aligned_zeros(3 * group * batch_size, WIDTH, np.float32).reshape(3, -1, WIDTH)
        for tensor, home, place in self._homes():
            home[place] = tensor.detach().numpy()

    def update_model(self) -> None:
        for tensor, home, place in self._homes():
            tensor.data = torch.from_numpy(home[place])

    def _homes(self) -> list[tuple[Tensor, Array, Array]]:
        homes = [(tensor, self.state.ravel(), place) for tensor, place in self.places]
        return homes + [(t, self.running[row].ravel(), place) for t, row, place in self.statistics]


def _layers(model: Any) -> Iterator[tuple[int, list[nn.Linear], Any]]:
    """Each layer's kind, its nn.Linear modules (two where it samples), and its batch norm."""
    for block in [*model.encoder, *([None] * hasattr(model, "encoder_mu")), *model.decoder]:
        if block is None:
            yield kernel.SAMPLE, [model.encoder_mu, model.encoder_logvar], None
        elif block is model.decoder[-1]:
            yield kernel.LINEAR, [getattr(block, "linear", block)], None
        else:
            norm = getattr(block, "bn", None)
            yield kernel.NORM_RELU if norm else kernel.RELU, [block.linear], norm


def _groups(units: int) -> int:
    return -(-units // WIDTH)


def in_groups(x: Array) -> Array:
    """Rows as the kernel takes them."""
    return np.pad(x, [(0, 0), (0, -x.shape[1] % WIDTH)]).reshape(-1, WIDTH)


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Weight decay drives unused weights towards zero, where arithmetic is a hundredfold slower."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _train(estimator: Any, x: Array, rng: np.random.Generator) -> None:
    size, flat = estimator.batch_size, FlatModel(estimator.model, estimator.batch_size)
    steps = len(x) // size  # PyOD drops the last partial batch
    rows, code = in_groups(x), getattr(estimator, "latent_dim", 0)
    for epoch in range(estimator.epoch_num):
        kernel.train_epoch(
            flat.state,
            flat.running,
            flat.work,
            flat.layout,
            rows,
            rng.permutation(len(x))[: steps * size].reshape(steps, size),
            rng.standard_normal((steps, size, code), np.float32),
            rng.integers(2**32, size=steps),
            epoch * steps,
            estimator.lr,
            estimator.optimizer_params["weight_decay"],
            estimator.dropout_rate,
        )
    flat.update_model()
