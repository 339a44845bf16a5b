"""The suite's data sets, each divided as `nusa run` divides it, with its training rows capped."""

import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from nusa.api.reading import read_dataset
from nusa.data.dataset import DataSplit
from nusa.io.options import DataOptions
from nusa.settings.paths import BUNDLED_FEATURES
from nusa.settings.settings import Experiment
from nusa.support.logger import SILENT
from nusa_experiments.execution.preparation import prepare

WORK = Path("results/suite/features")  # unpacked photos, and CIFAR-10's features
MOST_ROWS, FEW_ROWS = 3000, 100
# Name: its path under DATA, and the options that it needs.
TABLES = {
    "dry-beans": ("tables/dry-beans.csv", {}),
    "pendigits": ("tables/pendigits.csv", {}),
    "frogs": ("tables/frogs.csv", {"label": "Species"}),
    "ctg": ("tables/ctg.csv", {"drop": "NSP"}),
    "steel-faults": ("tables/steel-faults.csv", {}),
    "yeast": ("tables/yeast.csv", {}),
    "obesity": ("tables/obesity.csv", {"label": "NObeyesdad"}),
    "soybean": ("tables/soybean.csv", {}),
    "vowel": ("tables/vowel.csv", {"categories": "Class", "group": "V1"}),
    "penguins": ("tables/penguins.csv", {"label": "species"}),
    "segment": ("tables/segment.arff", {}),
    "nsl-kdd": ("tables/nsl-kdd.csv.gz", {"no_header": True, "label": 42, "drop": 43}),
}
EMBEDDED = {
    "banking77": ("text/banking77.csv", {"text": "text"}),
    "clinc150": ("text/clinc150.csv", {"text": "text", "outlier_label": "oos"}),
    "trashnet": ("photos/trashnet", {}),
    "textures": ("photos/textures", {}),
}
FAIR = ("0-1-4-6-7-9", "1-3-4-5-7-9", "0-1-6-7-8-9", "1-2-4-6-7-9")
CIFAR = {
    **{f"cifar10-{known}": (f"known-{known}.npz", {}) for known in FAIR},
    "cifar10-seen": (BUNDLED_FEATURES, {}),
}
SETS = TABLES | EMBEDDED | CIFAR
KEPT_OUT = ("ctg", "obesity", "segment", "clinc150", "textures")  # of every choice of defaults


def locate(folder, name):
    """Where a set is, if it is at hand. A tar of photos is unpacked first."""
    path = (WORK if name in CIFAR else Path(folder)) / SETS[name][0]
    if not path.exists() and path.with_suffix(".tar").exists():
        with tarfile.open(path.with_suffix(".tar")) as archive:
            archive.extractall(path := WORK / name, filter="data")
    return path


def read(folder, name):
    return read_dataset(locate(folder, name), DataOptions(**SETS[name][1]), None, "auto", SILENT)


def spread_over_classes(y, total):
    """About `total` rows, in the classes' proportions, with at least two of each."""
    order = np.random.default_rng(0).permutation(len(y))
    values, sizes = np.unique(y, return_counts=True)
    share = min(1, total / len(y))
    while (
        counts := np.maximum(2, np.rint(share * sizes)).astype(int)
    ).sum() > total and share > 1e-6:
        share *= 0.99
    chosen = [order[y[order] == value][:count] for value, count in zip(values, counts, strict=True)]
    return np.sort(np.concatenate(chosen))


def divided(folder, name, few=False):
    """With `few`, about 100 rows train. All others are test rows, but for the validation rows."""
    data = replace(prepare(read(folder, name), Experiment(), SILENT)[0], ood_sets={})
    train, test = data.parts["train"], data.parts["test"]
    kept = spread_over_classes(train.y, FEW_ROWS if few else MOST_ROWS)
    if few:
        rest = train.take(np.setdiff1d(np.arange(len(train.y)), kept))
        test = DataSplit(np.concatenate([test.x, rest.x]), np.concatenate([test.y, rest.y]))
    # Without the options, a report prints no command that would read other rows than these.
    parts = data.parts | {"train": train.take(kept), "test": test}
    return replace(data, parts=parts, options={}, meta=data.meta | {"source": name})


def selection(name):
    """A fair backbone has one split. Every other set has the default ones."""
    known = name.removeprefix("cifar10-")
    return {"known": known.replace("-", ",")} if known in FAIR else {}
