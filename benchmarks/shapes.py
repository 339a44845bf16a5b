"""The fast engine beside a plain loop on other shapes of data, at one thread each."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import nusa
from nusa.io.images import blank_or_noise, open_image
from nusa.preprocessing.backbone import pretrained_backbone
from nusa_experiments import compare
from speed import side_by_side
from suite_data import locate


def simulated(folder, rows, columns, test_rows, classes=10):
    """A feature file of classes that differ in 16 directions, under noise in all."""
    rng, total = np.random.default_rng(0), rows + test_rows
    y, mixing = np.arange(total) % classes, rng.normal(size=(16, columns)) / 4
    hidden = rng.normal(size=(classes, 16))[y] + rng.normal(size=(total, 16))
    x = (hidden @ mixing + rng.normal(size=(total, columns)) / 2).astype(np.float32)
    arrays = {"train_x": x[:rows], "train_y": y[:rows], "test_x": x[rows:], "test_y": y[rows:]}
    np.savez(path := folder / f"{rows}-{columns}.npz", **arrays)
    return str(path)


def table(folder, data):
    """Dry Bean, scaled, with the paper's twelve on the default 20 splits."""
    if data is None:
        return print("Left out: it needs DATA, with tables/dry-beans.csv.")
    side_by_side(features=str(locate(data, "dry-beans")), methods="paper")


def wide(folder, data):
    """6,000 rows of 2,048 columns, with the twelve on one split."""
    side_by_side(features=simulated(folder, 4800, 2048, 1200), methods="paper", unknown=["7,8,9"])


def long(folder, data):
    """200,000 known training rows of 64 columns and 10,000 test rows, on one split."""
    features = simulated(folder, 250_000, 64, test_rows=10_000)
    side_by_side(features=features, methods="knn,lof,abod", unknown=["8,9"], scale="none")


def photos(folder, data):
    """32 JPEGs of 12 megapixels, from the file to the default backbone's input, on all cores."""
    rng, files = np.random.default_rng(0), [folder / f"{number}.jpg" for number in range(32)]
    grain = rng.normal(0, 4, (3000, 4000, 1)).astype(np.int16)
    for file in files:
        scene = Image.fromarray(rng.integers(256, size=(150, 200, 3), dtype=np.uint8))
        pixels = np.asarray(scene.resize((4000, 3000))) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, quality=90)
    backbone = pretrained_backbone(None, "cpu")
    transform, start = backbone._preprocessing(), time.perf_counter()
    plain = [(transform(image), blank_or_noise(image)) for image in map(open_image, files)]
    middle, fast = time.perf_counter(), list(backbone.prepare_images(files))
    loop, ours = np.diff([start, middle, time.perf_counter()]) * 1000 / len(files)
    gap = max((a[0] - b[0]).abs().mean() for a, b in zip(plain, fast, strict=True))
    print(
        f"{files[0].stat().st_size / 1e6:.1f} MB each. Loop {loop:.0f} ms, fast {ours:.0f} ms on "
        f"{torch.get_num_threads()} cores: {loop / ours:.1f}. Inputs differ by {gap:.3f} SD."
    )


def classes(folder, data):
    """The store of the shortlist on 1,000 classes of 10 rows each."""
    data = nusa.read(simulated(folder, 7000, 16, 3000, classes=1000))
    out, sizes = folder / "run", []
    for splits in (1, 2):
        compare(data, n_unknown=300, sample=splits, out=out)
        sizes.append((out / "store.sqlite").stat().st_size / 1e6)
    print(f"{sizes[0]:.2f} MB with one split, and {sizes[1] - sizes[0]:.2f} MB more for the next.")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (table, wide, long, photos, classes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=cases, help=f"of {', '.join(cases)}")
    parser.add_argument("--data", type=Path, help="the suite's folder")
    flags = parser.parse_args()
    for name in flags.cases:
        print(f"\n{cases[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            cases[name](Path(folder), flags.data)
