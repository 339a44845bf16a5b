"""Measure what a few confirmed outliers of one unknown class teach the default model.

In each class split, the examples are training samples of the largest unknown class. All rates are
on the test samples, at a false-alarm setting of 5%.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from nusa import Dataset, Model
from nusa.data.classes import ClassSplit
from nusa.support.logger import SILENT
from suite_command import suite_parser
from suite_data import EMBEDDED, TABLES, predict, read_subsampled, some_class_splits

N_EXAMPLES = (0, 5, 20)
N_CLASS_SPLITS = 3


def measure(data: Dataset, known: ClassSplit, n_examples: int) -> dict[str, float]:
    """Return the shares flagged of the examples' class, other unknown classes and known ones."""
    train, test = data.parts["train"], data.parts["test"]
    taught = np.bincount(train.y[~np.isin(train.y, known)]).argmax()
    examples = np.random.default_rng(0).permutation(np.flatnonzero(train.y == taught))[:n_examples]
    parts = {
        "train": train.take(np.r_[np.flatnonzero(np.isin(train.y, known)), examples]),
        "val": data.parts["val"].select_classes(known),
    }
    outlier_label = data.classes.name_of[taught] if n_examples else None
    model = Model.fit(
        replace(data, parts=parts, outlier_label=outlier_label),
        known=data.classes.label_texts(known),
        feedback=SILENT,
    )
    flagged = pd.Series(predict(model, data, test).outlier)
    is_known = np.isin(test.y, known)
    return {
        "their class": flagged[test.y == taught].mean(),
        "other unknown classes": flagged[~is_known & (test.y != taught)].mean(),  # NaN if none
        "known classes": flagged[is_known].mean(),
    }


def main() -> None:
    """Print the shares flagged on each data set, and their means by kind of data."""
    args = suite_parser(__doc__, TABLES | EMBEDDED).parse_args()

    records = []
    for name in args.sets:
        data = read_subsampled(args.data, name)
        records += [
            {"set": name, "examples": n_examples, **measure(data, known, n_examples)}
            for known in some_class_splits(data, N_CLASS_SPLITS)
            for n_examples in N_EXAMPLES
        ]
    table = pd.DataFrame(records).pivot_table(index="set", columns="examples")
    print(table.round(3).to_string())
    kinds = np.where(table.index.isin(TABLES), "tables", "texts and photos")
    print(f"\nMeans:\n{table.groupby(kinds).mean().T.round(3).to_string()}")


if __name__ == "__main__":
    main()
