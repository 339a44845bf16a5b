"""The figures that go beyond the paper."""

from collections import defaultdict
from itertools import groupby

import numpy as np
from matplotlib.ticker import FormatStrFormatter, NullFormatter, PercentFormatter

from nusa.data.options import join_items
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.report import style
from nusa_experiments.report.style import Drawing, Missing, Styles
from nusa_experiments.report.tables import UnknownClasses

MAX_CLASSES_SHOWN = 15
MIN_VARIANTS = 3


def by_known_classes(ranking: Ranking, styles: Styles) -> Drawing | Missing:
    study, title = ranking.study, "AUROC against the number of known classes"
    by_size = {k: list(group) for k, group in groupby(ranking.splits, len)}
    if len(by_size) < 2:
        words = "--all", "--sample", "20", "--methods", join_items(study.methods)
        return Missing(title, study.supply(*words))
    figure = style.new_figure(2.6)
    axes, handles = figure.subplots(), []
    for method in ranking.methods:
        means = [study.values(method, splits, "auroc").mean() for splits in by_size.values()]
        handles += axes.plot(list(by_size), means, **styles.marked(method))
    axes.set(xlabel="Known classes", ylabel="Mean AUROC")
    style.count_axis(axes, list(by_size))
    style.add_legend(figure, handles, ranking.methods)
    caption = "Means over the splits that all methods have."
    return Drawing("auroc-by-known", title, caption, figure)


def by_cost(ranking: Ranking, styles: Styles) -> Drawing:
    figure = style.new_figure(2.4)
    axes, handles = figure.subplots(), []
    for method in ranking.methods:
        look = styles.marked(method)
        look.update(linestyle="none", markersize=5.5)
        handles += axes.plot(max(ranking.seconds(method), 1e-3), ranking.mean(method), **look)
    axes.set(xscale="log", xlabel="CPU seconds for one split", ylabel="Mean AUROC")
    low, high = np.log10(axes.get_xlim())
    axes.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    style.add_legend(figure, handles, ranking.methods)
    caption = (
        "Time to fit and to score all rows, in the engine that ran. A neighbour table's time is "
        "spread over the results that use it."
    )
    return Drawing("auroc-by-cost", "AUROC against cost", caption, figure)


def unknown_classes(ranking: Ranking, unknown: UnknownClasses, caption: str) -> Drawing:
    names = [style.short(name, 14) for name in ranking.study.description.unknown_names]
    rows = unknown.hardest_first()[:MAX_CLASSES_SHOWN]
    figure = style.new_figure(1.0 + 0.17 * len(rows) + 0.9 * (unknown.taken_for is not None))
    if unknown.taken_for is None:
        dots = figure.subplots()
    else:
        dots, grid = figure.subplots(1, 2, sharey=True, width_ratios=(1, 1.7))
        shares = unknown.taken_for[rows]
        peak = np.nan_to_num(shares, nan=-1).max(0)
        columns = sorted(i for i in np.argsort(-peak)[:MAX_CLASSES_SHOWN] if peak[i] >= 0)
        image = grid.imshow(shares[:, columns], cmap="cividis", vmin=0, vmax=1, aspect="auto")
        grid.set_xticks(range(len(columns)), [names[i] for i in columns], rotation=90)
        grid.tick_params(left=False)
        figure.colorbar(image, location="top", label="Rows taken for", format=PercentFormatter(1))
    dots.plot(unknown.auroc[rows], range(len(rows)), "o", color="black")
    dots.set_yticks(range(len(rows)), [names[i] for i in rows])
    dots.set(xlabel="AUROC", ylabel="Unknown class", ylim=(len(rows) - 0.5, -0.5))
    dots.margins(x=0.15)
    dots.grid(axis="y", color="#E5E5E5", linewidth=0.6)
    return Drawing("unknown-classes", "Which unknown classes are hard", caption, figure)


def ablation(ranking: Ranking) -> Drawing | None:
    """The renamed variants of a method beside the method itself, grouped by what they change."""
    study, settings = ranking.study, ranking.study.settings
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in study.methods:
        base = settings[name]["method"]
        if base != name and base in study.methods:
            changed = [
                key for key, value in settings[name].items() if value != settings[base].get(key)
            ]
            groups[base, changed[0] if changed else "method"].append(name)
    if sum(map(len, groups.values())) < MIN_VARIANTS:
        return None
    sizes = [len(names) + 1 for names in groups.values()]
    figure = style.new_figure(0.5 + 0.15 * sum(sizes) + 0.3 * len(sizes))
    panels = figure.subplots(
        len(sizes), 2, sharex="col", sharey="row", height_ratios=sizes, squeeze=False
    )
    for row, ((base, key), names) in zip(panels, groups.items(), strict=True):
        value = {name: settings[name].get(key, 1) for name in [base, *names]}
        numeric = all(isinstance(v, int | float) for v in value.values())
        order = sorted(value, key=value.__getitem__) if numeric else list(value)
        for axes, metric in zip(row, ("auroc", "accuracy"), strict=True):
            for place, name in enumerate(n for n in order if ranking.has(n, metric)):
                by_seed = defaultdict(list)
                for result in (r for s in ranking.splits for r in study.by_method[name][s]):
                    by_seed[result.job.seed].append(result.evaluation.metrics[metric])
                means, colour = (
                    [np.mean(v) for v in by_seed.values()],
                    "black" if name == base else style.KNOWN,
                )
                axes.plot([min(means), max(means)], [place, place], color=colour)
                axes.plot(ranking.mean(name, metric), place, "o", color=colour)
            axes.grid(color="#E5E5E5", linewidth=0.6)
            axes.margins(x=0.1)
        row[0].set_yticks(range(len(order)), [style.short(str(value[name]), 14) for name in order])
        row[0].set_ylim(len(order) - 0.4, -0.6)
        row[0].set_title(f"{base}: {key}", loc="left", pad=2)
    panels[-1, 0].set_xlabel("Mean AUROC")
    panels[-1, 1].set_xlabel("Mean accuracy")
    caption = f"{ranking.basis()} Lines span the seeds' means. Black is the method as it stands."
    return Drawing("ablation", "One parameter at a time", caption, figure)
