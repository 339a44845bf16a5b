"""Generated data and small helpers for the tests."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from nusa_experiments.runner import run_study
from nusa_experiments.settings import load_settings
from nusa_experiments.store import open_store

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-c", "from nusa_cli.main import main; main()"]
NAMES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay"]
QUICK = {
    "nusa": {"epochs": 3, "min_steps": 60, "hidden": 8},
    "autoencoder": {"epoch_num": 1},
    "vae": {"epoch_num": 1},
    "iforest": {"n_estimators": 10},
}


def blobs(classes=5, columns=12, rows=(60, 25, 25), spread=1.0, seed=0):
    """Overlapping Gaussian classes of different sizes, away from the origin."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(1, 1.2, (classes, columns))
    arrays = {"classes": np.array(NAMES[:classes]), "meta": json.dumps({"scale": "none"})}
    for part, count in zip(("train", "val", "test"), rows, strict=True):
        y = rng.permutation(np.repeat(np.arange(classes), count + 3 * np.arange(classes)))
        arrays[f"{part}_x"] = spread * (centres[y] + rng.normal(size=(len(y), columns)))
        arrays[f"{part}_y"] = y
    return arrays


def save_features(path, arrays):
    np.savez(path, **arrays)
    return Path(path)


def blob_table(**options):
    arrays = blobs(**options)
    frame = pd.DataFrame(arrays["train_x"].round(4)).add_prefix("size ")
    return frame.assign(kind=arrays["classes"][arrays["train_y"]])


def study(features, out="run", redo=(), **flags):
    """Run a quick study in this process, and return its stored results by job."""
    flags = {"workers": 1, "parameters": QUICK, "device": "cpu"} | flags
    summary = run_study(load_settings(features=str(features), **flags), Path(out), redo)
    assert summary.failures == []
    return stored(out)


def stored(folder):
    with open_store(Path(folder)) as store:
        return {result.job: result for result in store.results()}


def paint_images(root, classes=3, count=12, size=(32, 32), seed=0):
    """Class folders of noisy images, each class in its own colour."""
    rng = np.random.default_rng(seed)
    colours = [(200, 40, 40), (40, 200, 40), (40, 40, 200), (200, 200, 40)]
    for name, colour in zip(NAMES[:classes], colours, strict=False):
        Path(root, name).mkdir(parents=True)
        for number in range(count):
            pixels = rng.normal(colour, 25, (size[1], size[0], 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(Path(root, name, f"{number}.png"))
    return Path(root)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def refused(outcome, *phrases):
    """The command failed with one message that holds these phrases."""
    status, _, err = outcome
    assert status == 1
    [message] = [line for line in err.splitlines() if line.startswith("Error:")]
    for phrase in phrases:
        assert phrase in message, message


def damaged(whole, position, flip):
    """The bytes with some bits of one flipped, or with `flip` 0, cut off there."""
    at = int(position * (len(whole) - 1))
    return whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :] if flip else whole[:at]
