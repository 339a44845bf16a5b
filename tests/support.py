"""Generated data and small helpers for the tests."""

import io
import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from nusa.detectors.base import Savable
from nusa.detectors.registry import METHODS, methods_that_are
from nusa.settings.settings import load_settings
from nusa.support.logger import SILENT, ProgressLogger
from nusa_experiments.comparison import run_settings
from nusa_experiments.store.database import open_store

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-c", "from nusa_cli.main import main; main()"]
NAMES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay"]
V1 = ROOT / "tests/fixtures/v1"
SAVABLE = methods_that_are(Savable)
STUDY_METHODS = [name for name in METHODS if name != "knn-ratio"]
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


def trees(rows=120, columns=4, seed=0):
    """A table of three classes around 10, each of which stands out in one column."""
    y = np.arange(rows) % 3
    x = np.random.default_rng(seed).normal(10, 1, (rows, columns)) + 5 * np.eye(columns)[y]
    frame = pd.DataFrame(x.round(2), columns=list("abcdefgh")[:columns])
    return frame.assign(label=np.array(["oak", "elm", "ash"])[y])


def mixed_trees(rows=240, seed=0):
    """The same with categories, a boolean and gaps."""
    frame, rng = trees(rows, seed=seed), np.random.default_rng([seed, 1])
    return frame.assign(
        b=frame.b.mask(rng.random(rows) < 0.1),
        site=pd.Series(rng.choice(["north", "south", "café"], rows)).mask(rng.random(rows) < 0.1),
        bark=np.where((frame.label == "oak") ^ (rng.random(rows) < 0.1), "rough", "smooth"),
        tall=rng.random(rows) < 0.5,
    )


def predictions(outcome):
    """The table that `nusa predict` printed."""
    status, out, err = outcome
    assert status == 0, err
    return pd.read_csv(io.StringIO(out))


class Heard(ProgressLogger):
    """Keeps the choices that were said."""

    def __init__(self):
        self.text = ""

    def warning(self, message):
        self.text += message + "\n"


def study(features, out="run", redo=(), **flags):
    """Run a quick study in this process, and return its stored results by job."""
    flags = {"workers": 1, "parameters": QUICK, "device": "cpu"} | flags
    summary = run_settings(load_settings(features=str(features), **flags), Path(out), redo, SILENT)
    assert (summary.failures, summary.skipped) == ([], {})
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


def paint_scenes(root, classes=3, count=12, size=(48, 40), seed=0):
    """The same, but smooth as photos are."""
    paint_images(root, classes, count, (5, 4), seed)
    for path in Path(root).glob("*/*.png"):
        Image.open(path).resize(size).save(path)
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


def requests():
    """A table of short sentences with three intents."""
    openings = ["", "please ", "hey, ", "now ", "quick, "]
    asks = {
        "music": ["play some rock", "put on a song", "play my playlist", "start the next album"],
        "weather": ["will it rain", "what is the forecast", "how cold is it", "is it sunny today"],
        "money": ["show my balance", "send ten dollars", "pay my bill", "block my credit card"],
    }
    rows = [(o + ask, label) for label in asks for ask in asks[label] for o in openings]
    return pd.DataFrame(rows, columns=["text", "label"]).sample(
        frac=1, random_state=0, ignore_index=True
    )
