"""Measure the peak memory of `nusa review` and `nusa evaluate` on a million rows. It needs Unix.

The batch has both a shift and a new class, and nearly every row is flagged: the most work.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from resources import measure

N_COLUMNS = 16
N_CLASSES = 7
BLOCK_ROWS = 10_000
BATCH_ROWS = (100_000, 1_000_000)
CLASS_DISTANCE = 6
SHIFT = 10


def simulate(n_classes: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return a block of rows of Gaussian classes."""
    y = rng.integers(n_classes, size=BLOCK_ROWS)
    x = rng.normal(size=(BLOCK_ROWS, N_COLUMNS)) + CLASS_DISTANCE * np.eye(N_COLUMNS)[y]
    return pd.DataFrame(x.round(4)).add_prefix("c").assign(label=y)


def main() -> None:
    """Review and evaluate a batch of each size, which is written a block at a time."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = folder / "model.safetensors"
        simulate(N_CLASSES, rng).to_csv(folder / "train.csv", index=False)
        measure("fit", "--features", folder / "train.csv", "--out", model)
        block = simulate(N_CLASSES + 1, rng).eval(f"c15 = c15 + {SHIFT}")
        header, rows = block.to_csv(index=False).split("\n", maxsplit=1)
        for n_rows in BATCH_ROWS:
            batch = folder / f"{n_rows}.csv"
            with batch.open("w", newline="") as file:
                file.writelines([f"{header}\n", *[rows] * (n_rows // BLOCK_ROWS)])
            for command, source in (("review", [batch]), ("evaluate", ["--features", batch])):
                usage = measure(command, model, *source, "--out", folder / f"{command}{n_rows}")
                print(f"{command}, {n_rows:,} rows: {usage}", flush=True)


if __name__ == "__main__":
    main()
