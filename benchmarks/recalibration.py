"""Measure the false-alarm rate after `Model.calibrate` on changed samples, and its warnings.

For each table, up to three classes are hidden in turn, and the default model is fitted on 40% of
the other rows, at most 2,000. The rest is changed in one of the ways below, and split at random:
up to 1,000 rows calibrate the model again, and up to 2,000 others measure it.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from nusa import Model, ProgressLogger
from nusa.support.logger import SILENT
from suite_command import suite_parser
from suite_data import as_frame, read

TABLES = ("dry-beans", "pendigits", "frogs", "obesity", "segment")
N_HIDDEN_CLASSES = 3
N_BATCHES = 2
TRAINING_SHARE = 0.4
MAX_TRAINING_ROWS = 2000
MAX_RECENT_ROWS = 1000
MAX_TEST_ROWS = 2000
MISSING_SHARE = 0.3
SHIFT_IN_STDS = 1000
N_OUT_OF_RANGE_ROWS = 50

Change = Callable[[pd.DataFrame], pd.DataFrame]


class Warnings(ProgressLogger):
    """Notes whether a warning spoke of unknown samples."""

    of_unknown_samples = False

    def warning(self, message: str) -> None:
        """Note the message."""
        self.of_unknown_samples |= "unknown" in message


def read_frame(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table's distinct rows, with its categories as text, and their labels."""
    data = read(folder, name)
    train = data.parts["train"]
    frame = as_frame(data.schema, train.x)
    is_first = ~frame.duplicated().to_numpy()
    return frame[is_first].reset_index(drop=True), train.y[is_first]


def cases(train: pd.DataFrame, rng: np.random.Generator) -> Iterator[tuple[str, Change, float]]:
    """Yield each case's name, its change, and the hidden class's share of the recent rows."""
    stds = train.std(numeric_only=True)
    two = list(rng.choice(stds.index[stds > 0], 2, replace=False))

    def shift(n_stds: float) -> Change:
        return lambda rows: rows.assign(**{c: rows[c] + n_stds * stds[c] for c in two})

    def replace_cells(column: str, value: object) -> Change:
        def change(rows: pd.DataFrame) -> pd.DataFrame:
            is_replaced = rng.random(len(rows)) < MISSING_SHARE
            return rows.assign(**{column: rows[column].mask(is_replaced, value)})

        return change

    yield "no change", shift(0), 0
    yield "two columns by 1 sd", shift(1), 0
    yield "two columns by 20 sd", shift(20), 0
    yield "30% of a column missing", replace_cells(two[0], np.nan), 0
    if categorical := train.columns.difference(stds.index).tolist():
        yield "30% of a new category", replace_cells(rng.choice(categorical), "new"), 0
    yield "10% unknown", shift(0), 0.1
    yield "20% unknown", shift(0), 0.2
    yield "20% unknown, and 1 sd", shift(1), 0.2


def out_of_range(rows: pd.DataFrame, stds: pd.Series, rng: np.random.Generator) -> pd.DataFrame:
    """Return some rows, each with one cell far out of range."""
    rows = rows[:N_OUT_OF_RANGE_ROWS].fillna(rows.median(numeric_only=True))
    stds = stds[stds > 0]
    steps = np.eye(len(stds))[rng.integers(len(stds), size=len(rows))] * stds.to_numpy()
    rows[stds.index] += SHIFT_IN_STDS * steps * rng.choice([-1, 1], (len(rows), 1))
    return rows


def measure(frame: pd.DataFrame, y: np.ndarray, hidden: int) -> Iterator[dict[str, object]]:
    """Yield the result of each batch of each case, for one hidden class."""
    rng = np.random.default_rng(hidden)
    known = rng.permutation(np.flatnonzero(y != hidden))
    n_train = min(int(TRAINING_SHARE * len(known)), MAX_TRAINING_ROWS)
    train = frame.iloc[known[:n_train]]
    model = Model.fit(train, y[known[:n_train]], divide="random", feedback=SILENT)
    unknown = frame[y == hidden]

    def flagged(model: Model, rows: pd.DataFrame) -> float:
        return model.predict(rows, feedback=SILENT).outlier.mean()

    for _ in range(N_BATCHES):
        rest = frame.iloc[rng.permutation(known[n_train:])]
        n_recent = min(len(rest) // 2, MAX_RECENT_ROWS)
        for case, change, unknown_share in cases(train, rng):
            n_unknown = min(int(unknown_share * n_recent), len(unknown))
            mixed = [rest[: n_recent - n_unknown], unknown.sample(n_unknown, random_state=rng)]
            warnings = Warnings()
            recent = change(pd.concat(mixed)).sample(frac=1, random_state=rng)
            newer = model.calibrate(recent, feedback=warnings)
            test = change(rest[n_recent:][:MAX_TEST_ROWS])
            yield {
                "case": case,
                "rate before": newer.metadata["calibrated_again"]["flagged_before"],
                "rate after": flagged(newer, test),
                "TPR after": flagged(newer, change(unknown[:MAX_RECENT_ROWS])),
                "TPR out of range": flagged(
                    newer, out_of_range(test, train.std(numeric_only=True), rng)
                ),
                "warned": warnings.of_unknown_samples,
            }


def main() -> None:
    """Print the means by case, and the rate after calibrating by case and table."""
    folder = suite_parser(__doc__).parse_args().data
    rows = []
    for name in TABLES:
        frame, y = read_frame(folder, name)
        for hidden in pd.Series(y).value_counts().index[1 : 1 + N_HIDDEN_CLASSES]:
            rows += [{"table": name, **row} for row in measure(frame, y, hidden)]
    results = pd.DataFrame(rows)
    print(results.groupby("case", sort=False).mean(numeric_only=True).round(3).to_string())
    for figure in ("rate after", "warned"):
        print(f"\n{figure}")
        print(results.pivot_table(figure, "case", "table", sort=False).round(3).to_string())


if __name__ == "__main__":
    main()
