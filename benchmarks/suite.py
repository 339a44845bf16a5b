"""Compare the default method with an oracle: each data set's best other method on its test split.

Each data set gets an ordinary run folder, so the same command resumes.
"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from nusa.detectors.registry import DEFAULT_METHOD
from nusa.settings.methods import SHORTLIST
from nusa_experiments import compare
from nusa_experiments.report import style
from suite_command import suite_parser
from suite_data import (
    CIFAR,
    EMBEDDED,
    FEW_TRAINING_SAMPLES,
    HELD_OUT,
    SUITE,
    TABLES,
    known_classes,
    locate,
    read_subsampled,
)

BASELINES = [
    *(method for method in SHORTLIST if method != DEFAULT_METHOD),
    "nusa-plus",
    "cosine-mean",
    "max-logit",
]
# The values of the column "rows" of means.csv, which is the size of the training split.
FULL_SIZE = "full"
SMALL_SIZE = str(FEW_TRAINING_SAMPLES)


def measure(name: str, size: str, args: argparse.Namespace) -> pd.DataFrame:
    """Return each method's mean metrics on one data set at one training size."""
    run_name = name if size == FULL_SIZE else f"{name}-{size}"
    comparison = compare(
        read_subsampled(args.data, name, few_samples=size == SMALL_SIZE),
        out=args.out / "runs" / args.evaluate_on / run_name,
        methods=[DEFAULT_METHOD, *BASELINES, "plain"],
        known=known_classes(name),
        evaluate_on=args.evaluate_on,
        workers=args.workers,
        redo=args.redo,
    )
    assert len(comparison.failures) == len(comparison.skipped), comparison.failures
    print(f"{run_name}: {comparison.recommended}", flush=True)
    means = comparison.ranking[["auroc", "tpr_at_5", "accuracy"]].reset_index()
    return means.assign(set=name, rows=size).set_index(["rows", "set", "method"])


def compare_with_oracle(means: pd.DataFrame) -> pd.DataFrame:
    """Return the default method's metrics and the oracle's, by training size and data set."""
    auroc = means["auroc"].unstack(sort=False)
    accuracy = means["accuracy"].unstack(sort=False)
    oracle_auroc = auroc[BASELINES].max(axis=1)
    return pd.DataFrame(
        {
            "auroc": auroc[DEFAULT_METHOD],
            "oracle_auroc": oracle_auroc,
            "oracle_method": auroc[BASELINES].idxmax(axis=1),
            "difference": auroc[DEFAULT_METHOD] - oracle_auroc,
            "kernel_auroc": auroc["nusa-kernel"],
            "nusa_auroc": auroc["nusa"],
            "accuracy": accuracy[DEFAULT_METHOD],
            "plain_accuracy": accuracy["plain"],
        }
    )


def plot_differences(table: pd.DataFrame) -> Figure:
    """Return a dot plot of each data set's AUROC difference from the oracle."""
    full = table["difference"][FULL_SIZE].sort_values()
    small = table["difference"][SMALL_SIZE].reindex(full.index)
    positions = range(len(full))
    labels = [f"{name} *" if name in HELD_OUT else name for name in full.index]

    figure = style.new_figure(1.05 + 0.16 * len(full))
    axes = figure.subplots()
    axes.axvline(0, color="#999999", linewidth=0.8)
    handles = axes.plot(full, positions, "o", color="black")
    handles += axes.plot(small, positions, "x", color=style.COLOURS[1])
    axes.set_yticks(positions, labels)
    axes.set_xlabel(
        f"AUROC of {DEFAULT_METHOD} minus that of\nthe best other method (oracle)\n* held out"
    )
    axes.grid(axis="y", color="#E5E5E5", linewidth=0.6)
    style.add_legend(figure, handles, ["full size", f"{SMALL_SIZE} training samples"])
    return figure


def save_figure(table: pd.DataFrame, path: Path) -> None:
    """Write `plot_differences` as a PNG."""
    with style.drawing_style():
        path.write_bytes(style.render_figure(plot_differences(table), "png"))


def print_summary(table: pd.DataFrame, means: pd.DataFrame) -> None:
    """Print the table, its means over groups of data sets, and each method's mean AUROC."""
    print(table.round(3).to_string())
    groups = {
        "suite": SUITE,
        "tables": TABLES,
        "texts and photos": EMBEDDED,
        "CIFAR-10": CIFAR,
        "held out": HELD_OUT,
    }
    for title, names in groups.items():
        in_group = table.index.get_level_values("set").isin(list(names))
        by_size = table[in_group].drop(columns="oracle_method").groupby("rows", sort=False)
        summary = by_size.mean().assign(worst_difference=by_size["difference"].min())
        print(f"\nMeans, {title}:\n{summary.round(4).to_string()}")
    auroc = means["auroc"][FULL_SIZE].unstack().drop(HELD_OUT, errors="ignore").dropna(axis=1)
    ranking = auroc.mean().sort_values(ascending=False)
    print(f"\nEach method that ran on every full-size set:\n{ranking.round(4).to_string()}")


def main() -> None:
    """Run the suite, print the results, and for the test split save means.csv and the figure."""
    parser = suite_parser(__doc__, SUITE | HELD_OUT)
    parser.add_argument("--out", type=Path, default=Path("results/suite"))
    parser.add_argument("--evaluate-on", choices=["test", "val"], default="test")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--redo", default="", help="methods whose results to discard")
    args = parser.parse_args()

    missing = [name for name in args.sets if not locate(args.data, name).exists()]
    names = [name for name in args.sets if name not in missing]
    frames = [measure(name, FULL_SIZE, args) for name in names]
    frames += [measure(name, SMALL_SIZE, args) for name in names if name in TABLES]
    means = pd.concat(frames)
    table = compare_with_oracle(means)
    if args.evaluate_on == "test":
        means.round(5).to_csv(args.out / "means.csv")
        save_figure(table, args.out / "hindsight.png")
    print_summary(table, means)
    if missing:
        raise SystemExit(f"These data sets were not found, and are left out: {', '.join(missing)}.")


if __name__ == "__main__":
    main()
