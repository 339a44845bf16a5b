"""The commands that follow from a study's advice."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from nusa.io.options import format_list
from nusa.settings.methods import Method, departures
from nusa_experiments.config.shell import as_flags, nusa_command
from nusa_experiments.evaluation.advice import Advice
from nusa_experiments.evaluation.ranking import Ranking


class NextSteps(NamedTuple):
    purpose: str
    commands: list[str]


def next_steps(
    advice: Advice, ranking: Ranking, settings: Mapping[str, Any] | None = None
) -> NextSteps | None:
    """The `fit` command stands alone: a config's splits or overridden keys cannot reach it."""
    study, run = ranking.study, ranking.study.description
    if "features" not in run.data_options:
        return None
    if advice.method:
        setting = dict(study.settings[advice.method])
        kind, _ = setting.pop("method"), setting.pop("revision", None)
        changed = departures(Method(kind, kind, setting), len(run.classes.values), run.embeddings)
        given = {key: value for key, value in run.data_options.items() if key != "outside"}
        given |= {"seed": min(job.seed for job in study.results) or None, **(settings or {})}
        given |= {"method": kind, "parameters": json.dumps(changed) if changed else None}
        # A fair backbone has features for the classes that it was trained on, and no others.
        own = tuple(v for v in run.classes.values if v in run.meta.get("backbone_classes", ()))
        fair = 0 < len(own) < len(run.classes.values) - ("outlier_label" in given)
        given |= {"known": run.classes.words(own)} if fair else {}
        command = nusa_command("fit", *as_flags(given), "--out", "model.safetensors")
        which = "the backbone's" if fair else "all"
        return NextSteps(f"To fit it on {which} classes:", [command])
    if study.protocol != "seen":
        return None
    known = "--known", format_list(run.classes.words(ranking.splits[len(ranking.splits) // 2]))
    return NextSteps(
        "For a fair comparison, train a backbone on the known classes of your IMAGES alone:",
        [
            nusa_command("extract-features", "--data", "IMAGES", *known, "--out", "fair.npz"),
            nusa_command("run", "--features", "fair.npz", *known, "--methods", "shortlist"),
        ],
    )
