"""Read run folders, and group their results into studies."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nusa.settings.paths import RUNS
from nusa.support.errors import InputError
from nusa_experiments.config.description import Description, Protocol
from nusa_experiments.evaluation.jobs import Failure, Outcome
from nusa_experiments.evaluation.study import Study
from nusa_experiments.store.database import STORE_FILE, open_store


def latest_run() -> Path:
    """Return the folder under results/runs that was written last."""
    stores = list(RUNS.glob(f"*/{STORE_FILE}"))
    if not stores:
        raise InputError(f"There is no run in {RUNS}. Name a run folder, or start with `nusa run`.")
    return max(stores, key=lambda path: path.stat().st_mtime).parent


def load_studies(folders: Sequence[Path]) -> list[Study]:
    """Return a study for each data set and protocol. Folders with the same data are merged."""
    studies: dict[Hashable, Study] = {}
    for folder in folders:
        with open_store(folder) as store:
            description = store.description()
            settings = store.method_settings()
            outcomes: list[Outcome] = [*store.results(), *store.failures()]
        if description is None:
            continue
        for protocol, group in _group_by_protocol(outcomes, description).items():
            key = _study_key(description, protocol)
            if key not in studies:
                studies[key] = Study(
                    title=_title(description, protocol), protocol=protocol, runs={}
                )
            studies[key].runs[folder] = description
            _add_outcomes(studies[key], folder, settings, group)

    title_counts = Counter(study.title for study in studies.values())
    for study in studies.values():
        # A job that failed in one folder may have succeeded in another.
        study.failures = [failure for failure in study.failures if failure.job not in study.results]
        if title_counts[study.title] > 1:
            study.title += f" ({study.folder})"
    return list(studies.values())


def _group_by_protocol(
    outcomes: Sequence[Outcome], description: Description
) -> dict[Protocol, list[Outcome]]:
    """Return the outcomes under each protocol, with the protocols in alphabetical order."""
    splits = {outcome.job.split for outcome in outcomes}
    protocols = {split: description.protocol(split) for split in splits}
    return {
        protocol: [outcome for outcome in outcomes if protocols[outcome.job.split] == protocol]
        for protocol in sorted(set(protocols.values()))
    }


def _study_key(description: Description, protocol: Protocol) -> Hashable:
    """Return what results must have in common to be averaged together."""
    return (
        description.fingerprint,
        description.scale,
        description.evaluate_on,
        description.ood_hash,
        description.backbone_head_hash,
        len(description.labels),
        protocol,
    )


def _title(description: Description, protocol: Protocol) -> str:
    """Return the name of the data set, and what tells this study from others on the same data."""
    # The source of a subset of images ends in how many were taken of each class.
    phrases = [description.source.partition(", at most")[0]]
    if description.ood_sizes:
        phrases.append("with OOD sets")
    if protocol == "seen":
        phrases.append("unknown classes seen in training")
    elif protocol == "unseen" and not description.ood_sizes:
        phrases.append("a fair backbone")
    elif protocol == "not stated" and not description.ood_sizes:
        backbone = description.meta.get("backbone", "").removeprefix("timm:")
        phrases.append(backbone.rpartition("/")[2])
    return ", ".join(filter(None, phrases))


def _add_outcomes(
    study: Study, folder: Path, settings: dict[str, dict[str, Any]], outcomes: Sequence[Outcome]
) -> None:
    """Add a folder's methods and outcomes to a study."""
    study_names = {}
    for name, setting in settings.items():
        # The same name with other hyperparameters is another method.
        name_is_taken = study.settings.get(name, setting) != setting
        study_names[name] = f"{name} ({folder})" if name_is_taken else name
        study.settings[study_names[name]] = setting

    for outcome in outcomes:
        job = outcome.job._replace(method=study_names[outcome.job.method])
        if isinstance(outcome, Failure):
            study.failures.append(Failure(job=job, message=outcome.message))
            continue
        # Of two results of a job the first is kept, unless only the second has raw scores.
        earlier = study.results.get(job)
        if earlier is None or (earlier.scores is None and outcome.scores is not None):
            study.results[job] = replace(outcome, job=job)


def pool_backbones(studies: Sequence[Study]) -> list[Study]:
    """Return the studies, with those joined that differ only in their backbone's known classes.

    Under the protocol "unseen", each class split needs a backbone that was trained on just its
    known classes. Each split then has different features, and `load_studies` keeps them apart.
    """
    groups: dict[Hashable, list[Study]] = defaultdict(list)
    for index, study in enumerate(studies):
        key = _pooling_key(study)
        groups[index if key is None else key].append(study)
    pooled = []
    for group in groups.values():
        if len(group) > 1 and _have_distinct_splits(group):
            pooled.append(_pool(group))
        else:
            pooled.extend(group)
    return pooled


def _pooling_key(study: Study) -> str | None:
    """Return what studies must have in common to be pooled, or None if this one cannot be."""
    description = study.description
    meta = description.meta
    if study.protocol != "unseen" or not meta.get("source") or not meta.get("backbone"):
        return None
    in_common = [
        meta["source"],
        meta["backbone"],
        meta.get("backbone_epochs"),
        description.classes,
        description.scale,
        description.evaluate_on,
        description.labels,
        description.ood_sizes,
        bool(description.backbone_head_hash),
        study.settings,
    ]
    return repr(in_common)  # lists and dicts are not hashable


def _have_distinct_splits(studies: Sequence[Study]) -> bool:
    """Return whether no class split occurs in two of the studies."""
    splits = [split for study in studies for split in {job.split for job in study.results}]
    return len(set(splits)) == len(splits)


def _pool(members: list[Study]) -> Study:
    """Return one study of all members' results, and retitle each member by its known classes."""
    for member in members:
        if member.results:
            member.title = f"Known {member.classes.format_split(min(member.results).split)}"
    return Study(
        title=f"{members[0].description.source}, {len(members)} fair backbones",
        protocol="unseen",
        runs={folder: run for member in members for folder, run in member.runs.items()},
        settings=members[0].settings,
        results={job: result for member in members for job, result in member.results.items()},
        failures=[failure for member in members for failure in member.failures],
        members=members,
    )
