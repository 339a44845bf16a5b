"""The command line and the loop that the benchmarks on the suite's data sets share."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from nusa.data.dataset import Dataset
from suite_data import read


def suite_parser(
    description: str | None, default_sets: Iterable[str] | None = None
) -> argparse.ArgumentParser:
    """Return a parser of the suite's folder, and with `default_sets` of the data sets' names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a folder with tables/, text/, photos/ and other/")
    if default_sets is not None:
        parser.add_argument("sets", nargs="*", default=list(default_sets))
    return parser


def mean_over_seeds(
    args: argparse.Namespace, measure: Callable[[Dataset, int], dict[str, float]], n_seeds: int
) -> pd.DataFrame:
    """Return a row of mean metrics for each data set in `args`, and print each when it is done."""
    means = {}
    for name in args.sets:
        data = read(args.data, name)
        means[name] = pd.DataFrame(measure(data, seed) for seed in range(n_seeds)).mean()
        print(name, means[name].round(4).to_dict(), flush=True)
    return pd.DataFrame(means).T
