"""Figure 1: noise that a fully connected network cannot see."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from nusa.arrays import Array
from nusa.detectors.nusa import NuSA
from nusa.projection import project
from nusa_experiments.data.images import load_images
from nusa_experiments.data.photos import thumbnail
from nusa_experiments.engine import network_trainer
from nusa_experiments.feedback import SILENT, Feedback

SIDE = 32
IMAGES_PER_CLASS = 1000
NOISE_SIZE = 2.0  # the noise's length over the image's


@dataclass(frozen=True)
class NullNoise:
    """Pixels (32, 32, 3) as the net takes them, with −0.5 for black and 0.5 for white."""

    image: Array
    noise: Array
    source: str
    label: str  # the net's answer, for the image and for the sum
    accuracy: float
    logit_change: float
    scores: tuple[float, float]  # of the image, and of the sum


def null_noise(data: Path | None, seed: int = 0, feedback: Feedback = SILENT) -> NullNoise:
    """Train NuSA on pixels, and add noise from its first layer's null space to a test image."""
    images = load_images(data, 0, 0, IMAGES_PER_CLASS, feedback)
    (x, y), (test_x, test_y) = (
        (
            np.stack([thumbnail(source, SIDE).ravel() for source in part.sources]) / 255 - 0.5,
            np.searchsorted(images.classes.values, part.y),
        )
        for part in (images.parts["train"], images.parts["test"])
    )
    feedback.say(f"Training a {x.shape[1]}→32→{y.max() + 1} network on {len(x):,} images.")
    net = NuSA(seed=seed, learning_rate=0.001, min_steps=200).fit(x, y, network_trainer("fast"))
    correct = net.predict(test_x) == test_y

    rng = np.random.default_rng(seed)
    image = test_x[rng.choice(np.flatnonzero(correct) if correct.any() else len(test_x))]
    noise = rng.standard_normal(len(image))
    noise -= project(torch.tensor(net.w1), torch.tensor(noise)).numpy()
    noise *= NOISE_SIZE * np.linalg.norm(image) / np.linalg.norm(noise)
    pair = np.stack([image, image + noise])  # unclipped: clipping would leave the null space
    logits, (before, after) = net.logits(pair), net.outlier_score(pair).tolist()
    return NullNoise(
        image.reshape(SIDE, SIDE, 3),
        noise.reshape(SIDE, SIDE, 3),
        images.source,
        images.classes.names[logits[1].argmax()],
        float(correct.mean()),
        float(np.abs(logits[1] - logits[0]).max()),
        (before, after),
    )
