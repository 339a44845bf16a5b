"""Figure 1: noise that a fully connected network cannot see."""

from dataclasses import dataclass

import numpy as np
import torch

from nusa.classifiers.projection import project
from nusa.data.classes import Classes
from nusa.data.image_folders import LabelledImages
from nusa.detectors.nusa import NuSA
from nusa.io.images import thumbnail
from nusa.support.arrays import Array
from nusa.support.logger import SILENT, ProgressLogger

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


def null_noise(
    train: LabelledImages,
    test: LabelledImages,
    classes: Classes,
    source: str,
    seed: int = 0,
    logger: ProgressLogger = SILENT,
) -> NullNoise:
    """Train NuSA on pixels, and add noise from its first layer's null space to a test image."""
    (x, y), (test_x, test_y) = (
        (
            np.stack([thumbnail(image, SIDE).ravel() for image in part.sources]) / 255 - 0.5,
            np.searchsorted(classes.values, part.y),
        )
        for part in (train, test)
    )
    logger.info(f"Training a {x.shape[1]}→32→{y.max() + 1} network on {len(x):,} images.")
    net = NuSA(seed=seed, hidden=32, learning_rate=0.001, min_steps=200).fit(x, y)
    correct = net.predict(test_x) == test_y

    rng = np.random.default_rng(seed)
    image = test_x[rng.choice(np.flatnonzero(correct) if correct.any() else len(test_x))]
    noise = rng.standard_normal(len(image))
    noise -= project(torch.tensor(net.head.weights.w1), torch.tensor(noise)).numpy()
    noise *= NOISE_SIZE * np.linalg.norm(image) / np.linalg.norm(noise)
    pair = np.stack([image, image + noise])  # unclipped: clipping would leave the null space
    logits, (before, after) = net.logits(pair), net.outlier_score(pair).tolist()
    return NullNoise(
        image.reshape(SIDE, SIDE, 3),
        noise.reshape(SIDE, SIDE, 3),
        source,
        classes.names[logits[1].argmax()],
        float(correct.mean()),
        float(np.abs(logits[1] - logits[0]).max()),
        (before, after),
    )
