"""Time the fast engine against a plain loop on data of other shapes than the bundled features."""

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
from speed import compare_speed
from suite_data import locate

N_LATENT_DIMENSIONS = 16
N_PHOTOS = 32
PHOTO_WIDTH = 4000
PHOTO_HEIGHT = 3000


def simulate_features(
    folder: Path, *, n_train: int, n_test: int, n_features: int, n_classes: int = 10
) -> str:
    """Write a feature file of classes that differ in a small subspace, and return its path."""
    rng = np.random.default_rng(0)
    n_samples = n_train + n_test
    y = np.arange(n_samples) % n_classes
    mixing = rng.normal(size=(N_LATENT_DIMENSIONS, n_features)) / 4
    class_means = rng.normal(size=(n_classes, N_LATENT_DIMENSIONS))
    latent = class_means[y] + rng.normal(size=(n_samples, N_LATENT_DIMENSIONS))
    noise = rng.normal(size=(n_samples, n_features)) / 2
    x = (latent @ mixing + noise).astype(np.float32)
    path = folder / f"{n_train}-{n_features}.npz"
    np.savez(path, train_x=x[:n_train], train_y=y[:n_train], test_x=x[n_train:], test_y=y[n_train:])
    return str(path)


def simulate_photos(folder: Path) -> list[Path]:
    """Write smooth random scenes with sensor noise as JPEGs, and return their paths."""
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 4, (PHOTO_HEIGHT, PHOTO_WIDTH, 1)).astype(np.int16)
    paths = [folder / f"{number}.jpg" for number in range(N_PHOTOS)]
    for path in paths:
        scene = Image.fromarray(rng.integers(256, size=(150, 200, 3), dtype=np.uint8))
        pixels = np.asarray(scene.resize((PHOTO_WIDTH, PHOTO_HEIGHT))) + noise
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return paths


def real_table(scratch: Path, suite_folder: Path | None) -> None:
    """Time the paper's twelve methods on Dry Bean, standardized, on the default 20 class splits."""
    if suite_folder is None:
        print("Skipped: it needs --data, with tables/dry-beans.csv.")
        return
    compare_speed(features=str(locate(suite_folder, "dry-beans")), methods="paper")


def many_features(scratch: Path, suite_folder: Path | None) -> None:
    """Time the paper's twelve methods on 6,000 samples of 2,048 features, on one class split."""
    features = simulate_features(scratch, n_train=4800, n_test=1200, n_features=2048)
    compare_speed(features=features, methods="paper", unknown=["7,8,9"])


def many_samples(scratch: Path, suite_folder: Path | None) -> None:
    """Time the neighbour methods on 200,000 known and 10,000 test samples of 64 features."""
    features = simulate_features(scratch, n_train=250_000, n_test=10_000, n_features=64)
    compare_speed(features=features, methods="knn,lof,abod", unknown=["8,9"], scale="none")


def large_photos(scratch: Path, suite_folder: Path | None) -> None:
    """Time 32 JPEGs of 12 megapixels, from file to the default backbone's input, on all cores."""
    paths = simulate_photos(scratch)
    backbone = pretrained_backbone(None, "cpu")
    transform = backbone._preprocessing()

    start = time.perf_counter()
    loop = [(transform(image), blank_or_noise(image)) for image in map(open_image, paths)]
    loop_ms = 1000 * (time.perf_counter() - start) / len(paths)
    start = time.perf_counter()
    fast = list(backbone.prepare_images(paths))
    fast_ms = 1000 * (time.perf_counter() - start) / len(paths)

    difference = max(
        np.abs(loop_input.astype(float) - fast_image.pixels).mean()
        for (loop_input, _), fast_image in zip(loop, fast, strict=True)
    )
    print(
        f"{paths[0].stat().st_size / 1e6:.1f} MB each. Loop {loop_ms:.0f} ms, fast {fast_ms:.0f} "
        f"ms on {torch.get_num_threads()} cores: ratio {loop_ms / fast_ms:.1f}. "
        f"Pixels differ by {difference:.2f} of 255 on average."
    )


def many_classes(scratch: Path, suite_folder: Path | None) -> None:
    """Measure the size of the shortlist's store on 1,000 classes of 10 samples each."""
    features = simulate_features(scratch, n_train=7000, n_test=3000, n_features=16, n_classes=1000)
    data = nusa.read(features)
    out = scratch / "run"
    megabytes = {}
    for n_splits in (1, 2):
        compare(data, n_unknown=300, sample=n_splits, out=out)
        megabytes[n_splits] = (out / "store.sqlite").stat().st_size / 1e6
    increase = megabytes[2] - megabytes[1]
    print(f"{megabytes[1]:.2f} MB with one class split, and {increase:.2f} MB more for the next.")


CASES = {
    "table": real_table,
    "wide": many_features,
    "long": many_samples,
    "photos": large_photos,
    "classes": many_classes,
}


def main() -> None:
    """Run the cases that the command line names, or all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"any of {', '.join(CASES)}")
    parser.add_argument("--data", type=Path, help="the suite's folder")
    args = parser.parse_args()
    for name in args.cases:
        print(f"\n{CASES[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            CASES[name](Path(scratch), args.data)


if __name__ == "__main__":
    main()
