"""`WithNuSA` around a fair WideResNet: as it was trained, and after more epochs with the term."""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from nusa import WithNuSA
from nusa.io.images import thumbnail
from nusa.persistence.weights_file import load_backbone
from nusa.preprocessing.wideresnet import SIDE
from nusa.support.devices import keep_freed_memory
from nusa.support.logger import SILENT
from nusa_experiments.extraction.extract import TRAINED_VAL_SHARE
from nusa_experiments.extraction.images import load_images
from nusa_experiments.extraction.training import BATCH, SHIFT, augment, random_corners


def tensors(images, part, known):
    """Pixels, and labels that are −1 for an unknown class."""
    names = [images.classes.name_of[value] for value in images.parts[part].y]
    pixels = np.stack([thumbnail(source, SIDE) for source in images.parts[part].sources])
    return torch.tensor(pixels), torch.tensor([known.index(n) if n in known else -1 for n in names])


@torch.no_grad()
def measure(net, pixels, labels):
    logits = torch.cat([net.model.eval()(batch) for batch in pixels.split(BATCH)])
    scores = torch.cat([net.outlier_score(batch) for batch in pixels.split(BATCH)])
    accuracy = (logits.argmax(1) == labels)[labels >= 0].float().mean()
    ratio, logit = (roc_auc_score(labels < 0, s) for s in (scores, -logits.max(1).values))
    return f"accuracy {accuracy:.3f}; AUROC of the NuSA score {ratio:.3f}, of the logit {logit:.3f}"


def train(net, pixels, labels, epochs):
    padded = torch.tensor(np.pad(pixels, [(0, 0), (SHIFT,) * 2, (SHIFT,) * 2, (0, 0)], "reflect"))
    generator = torch.Generator().manual_seed(0)
    orders = [torch.randperm(len(labels), generator=generator) for _ in range(epochs)]
    batches, optimizer = torch.cat(orders).split(BATCH), torch.optim.AdamW(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.003, total_steps=len(batches))
    net.train()
    for rows in batches:
        flip = torch.rand(len(rows), generator=generator) < 0.5
        logits, term = net(augment(padded[rows], flip, random_corners(len(rows), generator)))
        (functional.cross_entropy(logits, labels[rows]) + term).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="CIFAR-10's archive or class folders")
    parser.add_argument("weights", type=Path, help="one of results/suite/backbones")
    parser.add_argument("--epochs", type=int, default=2)
    flags = parser.parse_args()
    keep_freed_memory()
    backbone = load_backbone(flags.weights)
    images = load_images(flags.images, TRAINED_VAL_SHARE, 0, None, SILENT)
    (x, y), test = (tensors(images, part, backbone.header["classes"]) for part in ("train", "test"))
    net = WithNuSA(backbone.net)
    print("As trained:", measure(net, *test), flush=True)
    train(net, x[y >= 0], y[y >= 0], flags.epochs)
    print(f"After {flags.epochs} epochs with the term:", measure(net, *test))
