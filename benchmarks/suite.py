"""The default method against the best other one for each data set, picked in hindsight.

Each set gets an ordinary run folder, so the same command resumes.
"""

import argparse
from pathlib import Path

import pandas as pd

from nusa.settings.methods import SHORTLIST
from nusa_experiments import compare
from nusa_experiments.report import style
from suite_data import CIFAR, KEPT_OUT, SETS, TABLES, divided, locate, selection

DEFAULT = "nusa-kernel"
RIVALS = [*SHORTLIST[1:], "nusa-plus", "cosine-mean", "max-logit"]


def measure(data, out, rows, workers, redo):
    """A row for each set and method, and the sets that DATA lacks."""
    frames, absent = [], [name for name in SETS if not locate(data, name).exists()]
    cases = [(name, False) for name in SETS] + [(name, True) for name in TABLES]
    for name, few in (case for case in cases if case[0] not in absent):
        study = compare(
            divided(data, name, few),
            out=out / "runs" / rows / (f"{name}-100" if few else name),
            methods=[DEFAULT, *RIVALS, "plain"],
            evaluate_on=rows,
            workers=workers,
            redo=redo,
            **selection(name),
        )
        assert len(study.failures) == len(study.skipped), study.failures
        means = study.ranking[["auroc", "tpr_at_5", "accuracy"]].reset_index()
        frames.append(means.assign(set=name, rows="100" if few else "full"))
        print(f"{name}{', 100 rows' * few}: {study.recommended}", flush=True)
    return pd.concat(frames).set_index(["rows", "set", "method"]), absent


def against_hindsight(means):
    auroc = means.auroc.unstack(sort=False)
    accuracy = means.accuracy.unstack(sort=False)
    rivals = auroc[RIVALS]
    return pd.DataFrame(
        {
            "auroc": auroc[DEFAULT],
            "hindsight": rivals.max(axis=1),
            "best": rivals.idxmax(axis=1),
            "gap": auroc[DEFAULT] - rivals.max(axis=1),
            "nusa": auroc["nusa"],
            "accuracy": accuracy[DEFAULT],
            "plain_accuracy": accuracy["plain"],
        }
    )


def figure(table):
    full, few = table.gap["full"].sort_values(), table.gap["100"]
    drawing = style.new_figure(0.9 + 0.16 * len(full))
    axes = drawing.subplots()
    axes.axvline(0, color="#999999", linewidth=0.8)
    handles = axes.plot(full, range(len(full)), "o", color="black")
    handles += axes.plot(few.reindex(full.index), range(len(full)), "x", color=style.COLOURS[1])
    axes.set_yticks(range(len(full)), [name + " *" * (name in KEPT_OUT) for name in full.index])
    axes.set_xlabel("AUROC minus hindsight's\n* had no part in any choice")
    axes.grid(axis="y", color="#E5E5E5", linewidth=0.6)
    style.add_legend(drawing, handles, ["full size", "100 rows"])
    return drawing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="with tables/, text/ and photos/")
    parser.add_argument("--out", type=Path, default=Path("results/suite"))
    parser.add_argument("--evaluate-on", choices=["test", "val"], default="test")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--redo", default="", help="methods whose results to discard")
    flags = parser.parse_args()
    means, absent = measure(flags.data, flags.out, flags.evaluate_on, flags.workers, flags.redo)
    table = against_hindsight(means)
    if flags.evaluate_on == "test":
        means.round(5).to_csv(flags.out / "means.csv")
        with style.drawing_style():
            (flags.out / "hindsight.png").write_bytes(style.render_figure(figure(table), "png"))
    print(table.round(3).to_string())
    names = table.index.get_level_values("set")
    groups = {"all": names.notna(), "kept out": names.isin(KEPT_OUT), "CIFAR-10": names.isin(CIFAR)}
    for title, chosen in groups.items():
        summary = table[chosen].drop(columns="best").groupby("rows", sort=False)
        print(f"\nMeans, {title}:\n{summary.mean().assign(worst=summary.gap.min()).round(4)}")
    singles = means.auroc["full"].unstack().dropna(axis=1).mean().sort_values(ascending=False)
    print(f"\nEach method that ran on every full-size set:\n{singles.round(4).to_string()}")
    if absent:
        raise SystemExit(f"Not at hand, and so left out: {', '.join(absent)}.")


if __name__ == "__main__":
    main()
