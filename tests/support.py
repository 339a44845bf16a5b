"""Generated data and small helpers for the tests."""

import io
import json
import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from nusa.detectors.base import Savable
from nusa.detectors.registry import METHODS, methods_that_are
from nusa.settings.settings import load_settings
from nusa.support.logger import SILENT, ProgressLogger
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.execution.launch import run_settings
from nusa_experiments.store.database import open_store
from nusa_experiments.store.loading import load_studies

ROOT = Path(__file__).parents[1]
V1 = ROOT / "tests/fixtures/v1"  # files that release 0.1 wrote
# Starts the `nusa` command in a new process.
COMMAND = [sys.executable, "-c", "from nusa_cli.main import main; main()"]
# The class names of generated data.
NAMES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay"]
# The methods that `nusa fit` can save.
SAVABLE = methods_that_are(Savable)
# The methods that `nusa run` can compare. knn-ratio needs labelled outliers.
STUDY_METHODS = [name for name in METHODS if name != "knn-ratio"]
# Hyperparameters that make the slow methods fast.
QUICK_PARAMETERS = {
    "nusa": {"epochs": 3, "min_steps": 60, "hidden": 8},
    "autoencoder": {"epoch_num": 1},
    "vae": {"epoch_num": 1},
    "iforest": {"n_estimators": 10},
}


# Generated data


def blobs(classes=5, columns=12, rows=(60, 25, 25), spread=1.0, seed=0):
    """Return the arrays of a feature file: overlapping Gaussian classes, away from the origin.

    `rows` is the size of the first class in the train, validation and test splits. Each further
    class has three more samples. `spread` multiplies all features.
    """
    rng = np.random.default_rng(seed)
    centres = rng.normal(1, 1.2, (classes, columns))
    arrays = {"classes": np.array(NAMES[:classes]), "meta": json.dumps({"scale": "none"})}
    for split, first_class_size in zip(("train", "val", "test"), rows, strict=True):
        class_sizes = first_class_size + 3 * np.arange(classes)
        y = rng.permutation(np.repeat(np.arange(classes), class_sizes))
        arrays[f"{split}_x"] = spread * (centres[y] + rng.normal(size=(len(y), columns)))
        arrays[f"{split}_y"] = y
    return arrays


def save_features(path, arrays):
    """Write a feature file and return its path."""
    np.savez(path, **arrays)
    return Path(path)


def blob_table(**options):
    """Return the train split of `blobs` as a table: "size 0", "size 1", … and the label "kind"."""
    arrays = blobs(**options)
    frame = pd.DataFrame(arrays["train_x"].round(4)).add_prefix("size ")
    return frame.assign(kind=arrays["classes"][arrays["train_y"]])


def trees(rows=120, columns=4, seed=0):
    """Return a table with the numeric columns a, b, c, … and the label oak, elm or ash, in turn.

    Values are about 10 ± 1, except that a is about 15 for an oak, b for an elm and c for an ash.
    """
    y = np.arange(rows) % 3
    x = np.random.default_rng(seed).normal(10, 1, (rows, columns)) + 5 * np.eye(columns)[y]
    frame = pd.DataFrame(x.round(2), columns=list("abcdefgh")[:columns])
    return frame.assign(label=np.array(["oak", "elm", "ash"])[y])


def mixed_trees(rows=240, seed=0):
    """Return `trees` with two categorical columns, a boolean column and missing values.

    A tenth of b and of site is missing. Oaks have rough bark and the others smooth, with a tenth
    of exceptions.
    """
    frame = trees(rows, seed=seed)
    rng = np.random.default_rng([seed, 1])

    def random_tenth():
        return rng.random(rows) < 0.1

    return frame.assign(
        b=frame.b.mask(random_tenth()),
        site=pd.Series(rng.choice(["north", "south", "café"], rows)).mask(random_tenth()),
        bark=np.where((frame.label == "oak") ^ random_tenth(), "rough", "smooth"),
        tall=rng.random(rows) < 0.5,
    )


def trees_with_new_classes(rows):
    """Return `mixed_trees` with two unknown classes, and the unknown class of each row.

    That is 1 for 15% of the rows, 2 for 5%, and 0 for the rows of known classes.
    """
    frame = mixed_trees(rows, seed=5)
    position = frame.index % 20
    new_class = np.select([position < 3, position == 3], [1, 2], default=0)
    noise = np.random.default_rng(1).normal(size=(rows, 4)).round(2)
    centres = {1: [10, 10, 10, 18], 2: [3, 10, 3, 10]}
    for number, centre in centres.items():
        members = new_class == number
        frame.loc[members, ["a", "b", "c", "d"]] = noise[members] + centre
    return frame.assign(site="north"), new_class


def requests():
    """Return a shuffled table of short texts, each labelled with one of three intents."""
    openings = ["", "please ", "hey, ", "now ", "quick, "]
    texts_by_intent = {
        "music": ["play some rock", "put on a song", "play my playlist", "start the next album"],
        "weather": ["will it rain", "what is the forecast", "how cold is it", "is it sunny today"],
        "money": ["show my balance", "send ten dollars", "pay my bill", "block my credit card"],
    }
    rows = [
        (opening + text, intent)
        for intent, texts in texts_by_intent.items()
        for text in texts
        for opening in openings
    ]
    frame = pd.DataFrame(rows, columns=["text", "label"])
    return frame.sample(frac=1, random_state=0, ignore_index=True)


def paint_images(root, classes=3, count=12, size=(32, 32), seed=0):
    """Write a folder of `count` noisy images for each class, in a colour of its own."""
    rng = np.random.default_rng(seed)
    width, height = size
    colours = [(200, 40, 40), (40, 200, 40), (40, 40, 200), (200, 200, 40)]
    for name, colour in zip(NAMES[:classes], colours, strict=False):
        Path(root, name).mkdir(parents=True)
        for number in range(count):
            pixels = rng.normal(colour, 25, (height, width, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(Path(root, name, f"{number}.png"))
    return Path(root)


def paint_scenes(root, classes=3, count=12, size=(48, 40), seed=0):
    """Write images as `paint_images` does, but smooth, so that they are not taken for noise."""
    paint_images(root, classes=classes, count=count, size=(5, 4), seed=seed)
    for path in Path(root).glob("*/*.png"):
        Image.open(path).resize(size).save(path)
    return Path(root)


def file_contents(folder="."):
    """Return the bytes of every file below a folder, by its path."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def damaged(content, position, flip):
    """Return a file's bytes, damaged at a `position` from 0 (the start) to 1 (the end).

    The byte there is XORed with `flip`. If `flip` is 0, the file is cut off there instead.
    """
    index = int(position * (len(content) - 1))
    if flip == 0:
        return content[:index]
    return content[:index] + bytes([content[index] ^ flip]) + content[index + 1 :]


# Running the command


class CommandResult(NamedTuple):
    """What the `nusa` fixture returns."""

    status: int
    stdout: str
    stderr: str


def succeeded(result):
    """Assert that the command exited with status 0, and return its result."""
    assert result.status == 0, result.stderr
    return result


def refused(result, *phrases):
    """Assert that the command failed with one error message, which contains these phrases."""
    status, _, stderr = result
    assert status == 1
    [message] = [line for line in stderr.splitlines() if line.startswith("Error:")]
    for phrase in phrases:
        assert phrase in message, message


def predictions(result):
    """Return the table that a successful `nusa predict` printed."""
    status, stdout, stderr = result
    assert status == 0, stderr
    return pd.read_csv(io.StringIO(stdout))


def wait_until(condition, seconds=120):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


# Running the library


class RecordingLogger(ProgressLogger):
    """A logger that collects its warnings in `text`, one on each line."""

    def __init__(self):
        self.text = ""

    def warning(self, message):
        self.text += message + "\n"


def study(features, out="run", redo=(), **flags):
    """Do a quick `nusa run` in this process, and return its stored results by job."""
    flags = {"workers": 1, "parameters": QUICK_PARAMETERS, "device": "cpu"} | flags
    summary = run_settings(load_settings(features=str(features), **flags), Path(out), redo, SILENT)
    assert summary.failures == []
    assert summary.skipped == {}
    return stored(out)


def stored(folder):
    """Return the results in a run folder by job."""
    with open_store(Path(folder)) as store:
        return {result.job: result for result in store.results()}


def load_ranking(folder="run"):
    """Return the ranking of the methods in a run folder."""
    [results] = load_studies([Path(folder)])
    return Ranking.from_study(results)


def restore_ctrl_c():
    """Let a new process be interrupted, even if the tests run as a shell's background job."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
