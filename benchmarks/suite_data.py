"""The benchmark suite's data sets: where they are, and how to read and split them."""

import tarfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file

from nusa import Dataset, Model, Prediction
from nusa.api.reading import read_dataset
from nusa.data.batch import Batch
from nusa.data.classes import ClassSplit
from nusa.data.dataset import DataSplit
from nusa.io.options import DataOptions
from nusa.preprocessing.schema import UNSEEN, Schema
from nusa.settings.paths import BUNDLED_FEATURES
from nusa.settings.settings import Experiment, Selection
from nusa.splitting.policy import group_dependent_samples, split_dataset
from nusa.support.arrays import Array
from nusa.support.logger import SILENT
from nusa_experiments.config.splits import select_splits
from nusa_experiments.execution.preparation import prepare

FEATURES_FOLDER = Path("results/suite/features")  # unpacked photos, and CIFAR-10's features
MAX_TRAINING_SAMPLES = 3000
FEW_TRAINING_SAMPLES = 100
MIN_SAMPLES_PER_CLASS = 2
FIT_SHARES = {"train": 0.8, "test": 0.2}
MIN_SUBSAMPLE_SHARE = 1e-6

N_SENSORS = 16
FEATURES_PER_SENSOR = 8
GAS_COLUMNS = [
    f"sensor{sensor + 1}_{feature + 1}"
    for sensor in range(N_SENSORS)
    for feature in range(FEATURES_PER_SENSOR)
]


class Source(NamedTuple):
    """Where a data set is, and how to read it."""

    path: str | Path  # under the suite's folder, or for CIFAR-10 under FEATURES_FOLDER
    options: DataOptions = DataOptions()
    load: Callable[[Path], pd.DataFrame] | None = None  # for a file that is not used as it is


def load_loans(path: Path) -> pd.DataFrame:
    """Return the loans, with the quartile of the interest rate in its place."""
    loans = pd.read_csv(path)
    rates = loans["Interest.Rate"].str.removesuffix("%").astype(float)
    return loans.assign(**{"Interest.Rate": pd.qcut(rates, 4, labels=False)})


def read_gas_batches(folder: Path) -> dict[int, pd.DataFrame]:
    """Return each batch in the folder as a table with the label "gas", in time order."""
    batches = {}
    for path in folder.glob("batch*.dat"):
        x, y = load_svmlight_file(str(path), n_features=len(GAS_COLUMNS))
        table = pd.DataFrame(x.toarray(), columns=GAS_COLUMNS).assign(gas=y.astype(int))
        batches[int(path.stem.removeprefix("batch"))] = table
    return dict(sorted(batches.items()))


def load_gas(folder: Path) -> pd.DataFrame:
    """Return the gas sensor batches as one table, in time order."""
    return pd.concat(read_gas_batches(folder).values(), ignore_index=True)


TABLES = {
    "dry-beans": Source("tables/dry-beans.csv"),
    "pendigits": Source("tables/pendigits.csv"),
    "frogs": Source("tables/frogs.csv", DataOptions(label="Species")),
    "ctg": Source("tables/ctg.csv", DataOptions(drop="NSP")),
    "steel-faults": Source("tables/steel-faults.csv"),
    "yeast": Source("tables/yeast.csv"),
    "obesity": Source("tables/obesity.csv", DataOptions(label="NObeyesdad")),
    "soybean": Source("tables/soybean.csv"),
    "vowel": Source("tables/vowel.csv", DataOptions(categories="Class", group="V1")),
    "penguins": Source("tables/penguins.csv", DataOptions(label="species")),
    "segment": Source("tables/segment.arff"),
    "nsl-kdd": Source("tables/nsl-kdd.csv.gz", DataOptions(no_header=True, label=42, drop=43)),
}
EMBEDDED = {
    "banking77": Source("text/banking77.csv", DataOptions(text="text")),
    "clinc150": Source("text/clinc150.csv", DataOptions(text="text", outlier_label="oos")),
    "trashnet": Source("photos/trashnet"),
    "textures": Source("photos/textures"),
}
# Each of these class splits has a backbone that was trained on its known classes only.
CIFAR_CLASS_SPLITS = ("0-1-4-6-7-9", "1-3-4-5-7-9", "0-1-6-7-8-9", "1-2-4-6-7-9")
CIFAR = {
    **{f"cifar10-{known}": Source(f"known-{known}.npz") for known in CIFAR_CLASS_SPLITS},
    "cifar10-seen": Source(BUNDLED_FEATURES),
}
SUITE = TABLES | EMBEDDED | CIFAR
BUSINESS_TABLES = {
    "melbourne": Source("other/melb_data.csv", DataOptions(label="Type")),
    "loans": Source("other/loansData.csv", DataOptions(label="Interest.Rate"), load_loans),
}
# No choice was made on this table, so it is reported apart.
HELD_OUT = {"gas": Source("other/gas", DataOptions(label="gas"), load_gas)}
DATA_SETS = SUITE | BUSINESS_TABLES | HELD_OUT


def locate(folder: Path, name: str) -> Path:
    """Return the path of a data set, which may not exist. A tar of photos is unpacked first."""
    root = FEATURES_FOLDER if name in CIFAR else Path(folder)
    path = root / DATA_SETS[name].path
    archive_path = path.with_suffix(".tar")
    if path.exists() or not archive_path.exists():
        return path
    with tarfile.open(archive_path) as archive:
        archive.extractall(FEATURES_FOLDER / name, filter="data")
    return FEATURES_FOLDER / name


def read(folder: Path, name: str) -> Dataset:
    """Return a whole data set."""
    source = DATA_SETS[name]
    path = locate(folder, name)
    data = source.load(path) if source.load else path
    return read_dataset(data, source.options, None, "auto", SILENT)


def read_and_split(folder: Path, name: str) -> Dataset:
    """Return a data set with the train, validation and test splits that `nusa run` makes."""
    data, _ = prepare(read(folder, name), Experiment(), SILENT)
    return data


def read_subsampled(folder: Path, name: str, *, few_samples: bool = False) -> Dataset:
    """Return a split data set with at most `MAX_TRAINING_SAMPLES`, and without OOD sets.

    With `few_samples`, about `FEW_TRAINING_SAMPLES` are kept, and the rest join the test split.
    """
    data = read_and_split(folder, name)
    train = data.parts["train"]
    test = data.parts["test"]
    n_samples = FEW_TRAINING_SAMPLES if few_samples else MAX_TRAINING_SAMPLES
    kept = stratified_subsample(train.y, n_samples)
    if few_samples:
        rest = train.take(np.setdiff1d(np.arange(len(train.y)), kept))
        test = DataSplit(x=np.concatenate([test.x, rest.x]), y=np.concatenate([test.y, rest.y]))
    return replace(
        data,
        parts=data.parts | {"train": train.take(kept), "test": test},
        ood_sets={},
        options={},  # or the report would print a command that reads other samples than these
        meta=data.meta | {"source": name},
    )


def stratified_subsample(y: Array, n_samples: int) -> Array:
    """Return the indices of about `n_samples`, in the classes' proportions and two or more each."""
    labels, class_sizes = np.unique(y, return_counts=True)

    def counts_at(share: float) -> Array:
        return np.maximum(MIN_SAMPLES_PER_CLASS, np.rint(share * class_sizes)).astype(int)

    share = min(1, n_samples / len(y))
    while counts_at(share).sum() > n_samples and share > MIN_SUBSAMPLE_SHARE:
        share *= 0.99
    order = np.random.default_rng(0).permutation(len(y))
    chosen = [
        order[y[order] == label][:count]
        for label, count in zip(labels, counts_at(share), strict=True)
    ]
    return np.sort(np.concatenate(chosen))


def known_classes(name: str) -> str | None:
    """Return the only class split that a CIFAR-10 backbone suits, or None for the default ones."""
    class_split = name.removeprefix("cifar10-")
    return class_split.replace("-", ",") if class_split in CIFAR_CLASS_SPLITS else None


def some_class_splits(data: Dataset, n_splits: int) -> list[ClassSplit]:
    """Return the known classes of the class splits of `nusa run --sample`."""
    return select_splits(Selection(sample=n_splits), data.classes)


def without_test(data: Dataset) -> Dataset:
    """Return the training and validation splits, on which a model is fitted and calibrated."""
    parts = {name: data.parts[name] for name in ("train", "val")}
    return replace(data, parts=parts, ood_sets={})


class TrainTestSplit(NamedTuple):
    """Samples to fit and calibrate a model on, and samples that it never sees."""

    train: Dataset
    test: DataSplit
    all_samples: DataSplit


def train_test_split(
    data: Dataset, seed: int, shares: Mapping[str, float] = FIT_SHARES
) -> TrainTestSplit:
    """Hold out some of the samples as `nusa fit` would, keeping dependent samples together."""
    data, _ = data.without_outliers("train")
    n_splits = 3  # the model will split its share again, to calibrate
    grouped, _ = group_dependent_samples(replace(data, division_seed=seed), n_splits, SILENT)
    splits = split_dataset(grouped, shares).parts
    return TrainTestSplit(
        train=replace(grouped, parts={"train": splits["train"]}),
        test=splits["test"],
        all_samples=grouped.parts["train"],
    )


def as_batch(model: Model, data: Dataset, samples: DataSplit | Array) -> Batch:
    """Return samples of a data set in the model's schema, which may have fewer categories."""
    if isinstance(samples, DataSplit):
        return Batch(model.schema.recode(samples.x, data.schema), layers=samples.layers)
    return Batch(model.schema.recode(samples, data.schema))


def as_frame(schema: Schema, x: Array) -> pd.DataFrame:
    """Return rows of the schema's matrix as a table, with its categories as text."""
    frame = pd.DataFrame(x, columns=schema.names)
    for column, categories in schema.categorical.items():
        names = dict(enumerate(categories)) | {UNSEEN: "an unseen category"}
        frame.isetitem(column, frame.iloc[:, column].map(names))
    return frame


def predict(model: Model, data: Dataset, samples: DataSplit | Array) -> Prediction:
    """Return the model's prediction for a split of a data set, or for rows of its matrix."""
    return model.pipeline.predict(as_batch(model, data, samples))
