"""The paper's Figure 1: noise in a network's null space, which leaves its logits unchanged."""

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
RELATIVE_NOISE_NORM = 2.0  # ‖noise‖ / ‖image‖

HIDDEN_UNITS = 32
LEARNING_RATE = 0.001
MIN_STEPS = 200


@dataclass(frozen=True)
class NullNoise:
    """An image, null-space noise for it, and how the network responds to their sum."""

    image: Array  # (32, 32, 3), from −0.5 for black to 0.5 for white
    noise: Array  # of the same shape and in the same units
    source: str  # a description of the data set
    label: str  # the predicted class, which is the same with and without the noise
    accuracy: float  # of the network on the test images
    logit_change: float  # the most that the noise changes any logit
    scores: tuple[float, float]  # the NuSA score without and with the noise


def null_noise(
    train: LabelledImages,
    test: LabelledImages,
    classes: Classes,
    source: str,
    *,
    seed: int = 0,
    logger: ProgressLogger = SILENT,
) -> NullNoise:
    """Train NuSA on pixels, and add noise from its first layer's null space to a test image."""
    train_x = _flat_pixels(train)
    train_y = np.searchsorted(classes.values, train.y)
    test_x = _flat_pixels(test)
    test_y = np.searchsorted(classes.values, test.y)

    layer_sizes = f"{train_x.shape[1]}→{HIDDEN_UNITS}→{train_y.max() + 1}"
    logger.info(f"Training a {layer_sizes} network on {len(train_x):,} images.")
    net = NuSA(seed=seed, hidden=HIDDEN_UNITS, learning_rate=LEARNING_RATE, min_steps=MIN_STEPS)
    net.fit(train_x, train_y)
    is_correct = net.predict(test_x) == test_y

    rng = np.random.default_rng(seed)
    candidates = np.flatnonzero(is_correct) if is_correct.any() else np.arange(len(test_x))
    image = test_x[rng.choice(candidates)]
    noise = _null_space_noise(net.classifier_.weights_.w1, rng)
    noise *= RELATIVE_NOISE_NORM * np.linalg.norm(image) / np.linalg.norm(noise)

    # The sum is not clipped, since the clipped noise would no longer lie in the null space.
    clean_and_noisy = np.stack([image, image + noise])
    clean_logits, noisy_logits = net.classifier_output(clean_and_noisy).logits
    clean_score, noisy_score = net.outlier_score(clean_and_noisy).tolist()
    return NullNoise(
        image=image.reshape(SIDE, SIDE, 3),
        noise=noise.reshape(SIDE, SIDE, 3),
        source=source,
        label=classes.names[noisy_logits.argmax()],
        accuracy=float(is_correct.mean()),
        logit_change=float(np.abs(noisy_logits - clean_logits).max()),
        scores=(clean_score, noisy_score),
    )


def _flat_pixels(images: LabelledImages) -> Array:
    """Return a row of pixels from −0.5 to 0.5 for each image."""
    return np.stack([thumbnail(source, SIDE).ravel() for source in images.sources]) / 255 - 0.5


def _null_space_noise(weight: Array, rng: np.random.Generator) -> Array:
    """Return Gaussian noise without its projection onto the row space of `weight` (out, in)."""
    noise = rng.standard_normal(weight.shape[1])
    return noise - project(torch.tensor(weight), torch.tensor(noise)).numpy()
