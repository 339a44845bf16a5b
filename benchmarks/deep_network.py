"""Measure `WithNuSA` on a WideResNet, before and after fine-tuning with the NuSA loss term."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn import functional

from nusa import WithNuSA
from nusa.io.images import thumbnail
from nusa.persistence.weights_file import load_backbone
from nusa.preprocessing.wideresnet import SIDE
from nusa.support.logger import SILENT
from nusa.support.memory import keep_freed_memory
from nusa_experiments.extraction.extract import TRAINED_VAL_SHARE
from nusa_experiments.extraction.images import load_images
from nusa_experiments.extraction.training import BATCH, SHIFT, augment, random_corners

UNKNOWN = -1
FLIP_PROBABILITY = 0.5
MAX_LEARNING_RATE = 0.003


def load_split(images: Any, split_name: str, known: list[str]) -> tuple[Tensor, Tensor]:
    """Return the pixels of a split, and labels that are indices into `known` or `UNKNOWN`."""
    split = images.splits[split_name]
    pixels = np.stack([thumbnail(source, SIDE) for source in split.sources])
    class_names = [images.classes.name_of[label] for label in split.y]
    labels = [known.index(name) if name in known else UNKNOWN for name in class_names]
    return torch.tensor(pixels), torch.tensor(labels)


@torch.no_grad()
def evaluate(network: WithNuSA, pixels: Tensor, labels: Tensor) -> str:
    """Describe the accuracy on the known classes, and how well two scores detect the others."""
    network.model.eval()
    logits = torch.cat([network.model(batch) for batch in pixels.split(BATCH)])
    nusa_scores = torch.cat([network.outlier_score(batch) for batch in pixels.split(BATCH)])
    is_unknown = labels == UNKNOWN
    accuracy = (logits.argmax(dim=1) == labels)[~is_unknown].float().mean()
    nusa_auroc = roc_auc_score(is_unknown, nusa_scores)
    logit_auroc = roc_auc_score(is_unknown, -logits.max(dim=1).values)
    return (
        f"accuracy {accuracy:.3f}; AUROC of the NuSA score {nusa_auroc:.3f}, "
        f"of the maximum logit {logit_auroc:.3f}"
    )


def fine_tune(network: WithNuSA, pixels: Tensor, labels: Tensor, epochs: int) -> None:
    """Train on randomly flipped and cropped images, with cross-entropy plus the NuSA term."""
    padding = [(0, 0), (SHIFT, SHIFT), (SHIFT, SHIFT), (0, 0)]
    padded = torch.tensor(np.pad(pixels, padding, mode="reflect"))
    generator = torch.Generator().manual_seed(0)
    orders = [torch.randperm(len(labels), generator=generator) for _ in range(epochs)]
    batches = torch.cat(orders).split(BATCH)
    optimizer = torch.optim.AdamW(network.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, max_lr=MAX_LEARNING_RATE, total_steps=len(batches)
    )
    network.train()
    for batch in batches:
        flip = torch.rand(len(batch), generator=generator) < FLIP_PROBABILITY
        corners = random_corners(len(batch), generator)
        logits, nusa_term = network(augment(padded[batch], flip, corners))
        loss = functional.cross_entropy(logits, labels[batch]) + nusa_term
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()


def main() -> None:
    """Print the test metrics before and after fine-tuning on the backbone's known classes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="CIFAR-10's archive or class folders")
    parser.add_argument("weights", type=Path, help="one of results/suite/backbones")
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()
    keep_freed_memory()
    backbone = load_backbone(args.weights)
    images = load_images(args.images, TRAINED_VAL_SHARE, 0, None, SILENT)
    train_x, train_y = load_split(images, "train", backbone.header["classes"])
    test_x, test_y = load_split(images, "test", backbone.header["classes"])

    network = WithNuSA(backbone.net)
    print("As trained:", evaluate(network, test_x, test_y), flush=True)
    is_known = train_y != UNKNOWN
    fine_tune(network, train_x[is_known], train_y[is_known], args.epochs)
    print(f"After {args.epochs} epochs with the NuSA term:", evaluate(network, test_x, test_y))


if __name__ == "__main__":
    main()
