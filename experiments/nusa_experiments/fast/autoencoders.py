"""PyOD builds and scores its autoencoders; a compiled kernel trains them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from nusa.arrays import Array, in_blocks
from nusa.compiled import aligned_zeros, padded
from nusa.detectors.adapter import seeded
from nusa.detectors.autoencoder import Reconstruction
from nusa.detectors.base import Detector
from nusa_experiments.evaluation.jobs import Context
from nusa_experiments.fast import autoencoder_kernel as kernel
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

            return in_blocks(error, queries, 2048)


class FlatModel:
    """Moves a PyOD model's parameters into the kernel's arrays, which the model then shares."""

    def __init__(self, model: Any, batch_size: int) -> None:
        # Each layer's kind, its nn.Linear modules (two where it samples), and its batch norm.
        layers: list[tuple[int, list[nn.Linear], Any]] = []
        for block in [*model.encoder, *([None] * hasattr(model, "encoder_mu")), *model.decoder]:
            if block is None:
                layers.append((kernel.SAMPLE, [model.encoder_mu, model.encoder_logvar], None))
            elif block is model.decoder[-1]:
                layers.append((kernel.LINEAR, [getattr(block, "linear", block)], None))
            else:
                norm = getattr(block, "bn", None)
                layers.append((kernel.NORM_RELU if norm else kernel.RELU, [block.linear], norm))

        layout, places = [], []
        start, unit = 0, model.feature_size
        for kind, linears, norm in layers:
            outputs = sum(linear.out_features for linear in linears)
            layout.append((kind, linears[0].in_features, outputs, start, unit))
            tensors = [m.weight for m in linears] + [m.bias for m in linears]
            for tensor in tensors + ([norm.weight, norm.bias] if norm else []):
                places.append((tensor, start))
                start += tensor.numel()
            start, unit = padded(start), unit + outputs

        self.layout, self.places = np.array(layout), places
        self.state = aligned_zeros(4, start, np.float32)
        self.running = np.zeros((3, unit), np.float32)
        size = 3 * unit * batch_size
        self.work = aligned_zeros(1, size, np.float32)[0, :size].reshape(3, unit, batch_size)
        for tensor, start in places:
            _share(tensor, self.state[0, start:])
        for (*_, norm), (*_, unit) in zip(layers, layout, strict=True):
            if norm:
                _share(norm.running_mean, self.running[0, unit:])
                _share(norm.running_var, self.running[1, unit:])


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Weight decay drives unused weights towards zero, where arithmetic is a hundredfold slower."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _share(tensor: torch.Tensor, home: Array) -> None:
    tensor.data = torch.from_numpy(home[: tensor.numel()]).view_as(tensor).copy_(tensor.data)


def _train(estimator: Any, x: Array, rng: np.random.Generator) -> None:
    size, flat = estimator.batch_size, FlatModel(estimator.model, estimator.batch_size)
    steps = len(x) // size  # PyOD drops the last partial batch
    for epoch in range(estimator.epoch_num):
        kernel.train_epoch(
            flat.state,
            flat.running,
            flat.work,
            flat.layout,
            x,
            rng.permutation(len(x))[: steps * size].reshape(steps, size),
            rng.standard_normal((steps, getattr(estimator, "latent_dim", 0), size), np.float32),
            rng.integers(2**32, size=steps),
            epoch * steps,
            estimator.lr,
            estimator.optimizer_params["weight_decay"],
            estimator.dropout_rate,
        )
