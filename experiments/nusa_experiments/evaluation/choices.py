"""Which parameter matters, in a study of variants that each change one."""

from collections import defaultdict
from typing import NamedTuple

from nusa.support.errors import format_names
from nusa_experiments.evaluation.ranking import Ranking

MIN_VARIANTS = 3


class Choice(NamedTuple):
    """A parameter, and what its values do to a method's mean AUROC."""

    method: str
    parameter: str
    variants: list[str]
    lowest: float  # of the variants and the method itself
    highest: float
    sure: bool  # the gap between those two is more than chance


def choices(ranking: Ranking) -> list[Choice]:
    """The parameters that the variants change, the weightiest first. None if there are few."""
    study, settings = ranking.study, ranking.study.settings
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in study.methods:
        base = settings[name]["method"]
        if base != name and base in study.methods:
            changed = (key for key, new in settings[name].items() if new != settings[base].get(key))
            groups[base, next(changed, "method")].append(name)
    if sum(map(len, groups.values())) < MIN_VARIANTS:
        return []
    found = []
    for (base, key), names in groups.items():
        worst, *_, best = sorted([base, *names], key=ranking.mean)
        sure = ranking.leads(best, worst, len(names) * (len(names) + 1) // 2)
        found.append(Choice(base, key, names, ranking.mean(worst), ranking.mean(best), sure))
    return sorted(found, key=lambda choice: choice.lowest - choice.highest)


def is_ablation(ranking: Ranking) -> bool:
    """Whether the study is all about the variants of one method."""
    found = choices(ranking)
    return bool(found) and {found[0].method, *(v for c in found for v in c.variants)} == set(
        ranking.among
    )


def what_matters(found: list[Choice]) -> str:
    """It names no best value, since to pick one on test rows is to tune on them."""
    first, *others = found
    text = (
        f"The parameter {first.parameter} matters most: its values take {first.method}'s mean "
        f"AUROC from {first.lowest:.3f} to {first.highest:.3f}."
    )
    if others:
        spans = [f"{c.parameter} ({c.highest - c.lowest:.3f})" for c in others]
        text += f" Then come {format_names(spans, 10)}."
    sure = [choice.parameter for choice in found if choice.sure]
    if not sure:
        return f"{text} Other rows and other classes could explain all of that."
    return f"{text} Other rows and classes could not explain the gap for {format_names(sure, 10)}."
