"""The rules of a run folder.

One run uses it at a time, it holds one experiment, and no result is discarded without `redo`.
"""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nusa import __version__
from nusa.settings.methods import Method
from nusa.settings.paths import RUNS
from nusa.support.errors import InputError, spell_option
from nusa_experiments.config.description import Description, Invocation, environment
from nusa_experiments.evaluation.jobs import Job
from nusa_experiments.store.database import STORE_FILE, Store, open_store

LOCK_FILE = "run.lock"
FOLDER_HASH_LENGTH = 8
FIXED_OPTIONS = ("scale", "engine", "evaluate_on")  # the same for all results in a folder


def default_folder(description: Description, changed_parameters: dict[str, dict[str, Any]]) -> Path:
    """Return the folder of a run that names none: the data's name and a hash of the experiment."""
    # A change to this list would hide the existing folders from the runs that extend them.
    experiment = [
        description.model_dump(include={"fingerprint", *FIXED_OPTIONS}, by_alias=True),
        description.meta.get("backbone_classes"),
        changed_parameters,
        *filter(None, [description.ood_hash, description.backbone_head_hash]),
    ]
    digest = hashlib.sha256(json.dumps(experiment, sort_keys=True).encode()).hexdigest()
    return RUNS / f"{description.name}-{digest[:FOLDER_HASH_LENGTH]}"


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder. The system frees the lock even if the process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK_FILE).acquire(timeout=0)
    except Timeout as error:
        raise InputError(
            f"{folder} is in use by another run. Wait, or use another {spell_option('out')}."
        ) from error
    with lock:
        yield


def was_begun_with_old_defaults(folder: Path, description: Description) -> bool:
    """Return whether `folder` holds a run on the same features with an old release's defaults."""
    path = folder / STORE_FILE
    if not path.is_file() or path.stat().st_size == 0:
        return False
    with open_store(folder) as store:
        stored = store.description()
        same_features = stored is not None and stored.fingerprint == description.fingerprint
        return same_features and store.has_old_defaults()


def begin_run(
    store: Store,
    folder: Path,
    description: Description,
    *,
    methods: Mapping[str, Method],
    jobs: Sequence[Job],
    redo: Collection[str],
    invocation: Invocation | None,
) -> None:
    """Check that a run may extend the folder, then record it. A refusal changes nothing.

    Parameters
    ----------
    store : Store
        The folder's store, open for writing.
    folder : Path
        The folder, for messages.
    description : Description
        The run that is about to start.
    methods : mapping
        Its methods, by name.
    jobs : sequence of Job
        Its jobs, including those that already have a result.
    redo : collection of str
        The methods whose results for `jobs` are discarded. A method whose stored results are
        outdated must be among them, and loses all its results.
    invocation : Invocation or None
        The command that started the run, if any.
    """
    stored = store.description() or description
    _check_same_experiment(stored, description, folder)

    settings = {name: method.config for name, method in methods.items()}
    finished = store.finished_jobs()
    outdated = _outdated_methods(store, finished, settings, stored.labels == description.labels)
    blocking = {name: reason for name, reason in outdated.items() if name not in redo}
    if blocking:
        raise InputError(_outdated_message(folder, blocking, finished, methods))

    discard = {job for job in jobs if job.method in redo}
    discard |= {job for job in finished if job.method in outdated}
    store.begin(_with_history(description, stored, invocation), settings, discard)


def _check_same_experiment(stored: Description, new: Description, folder: Path) -> None:
    """Raise `InputError`, with the differences, if the new run is another experiment."""
    differences = [
        f"{spell_option(key, getattr(stored, key))}, not {getattr(new, key)}"
        for key in FIXED_OPTIONS
        if getattr(stored, key) != getattr(new, key)
    ]
    if data_difference := _data_difference(stored, new):
        differences.append(data_difference)
    if not differences:
        return
    advice = f"Use its settings, or another {spell_option('out')}."
    if stored.fingerprint != new.fingerprint and _other_release(stored):
        advice += (
            f" {spell_option('numbers')}, {spell_option('categories')}, {spell_option('keep')} or "
            f"{spell_option('drop')} can read a table's column as that release did. The changelog "
            "lists what is now read differently, and any warnings above name the columns."
        )
    raise InputError(f"{folder} holds a run with {' and '.join(differences)}. {advice}")


def _other_release(stored: Description) -> str | None:
    """Return the latest version of nusa, other than this one, that has run in a folder."""
    versions = [used.get("nusa") for used in reversed(stored.environments)]
    return next((version for version in versions if version != __version__), None)


def _data_difference(stored: Description, new: Description) -> str | None:
    """Return the first way in which the data of two runs differ, as a phrase, or None."""
    if stored.fingerprint != new.fingerprint:
        changes = _option_changes(stored.data_options, new.data_options)
        cause = "; ".join(changes) or "the file has changed"
        if release := _other_release(stored):  # a store has no hash of the file, which would tell
            cause += f", or nusa {release} read {'the file' if changes else 'it'} differently"
        return f"other features ({cause})"
    if stored.meta.get("backbone_classes") != new.meta.get("backbone_classes"):
        return "other backbone_classes in the features' meta"
    if stored.ood_hash != new.ood_hash:
        return f"other OOD sets ({', '.join(stored.ood_sizes) or 'none'})"
    if stored.backbone_head_hash != new.backbone_head_hash:
        return "another last layer of the backbone, or none"
    return None


def _option_changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Return a phrase for each changed data option that may explain other features."""
    keys = (old.keys() | new.keys()) - {"scale", "outside"}
    return [
        f"{key} was {old.get(key, 'not set')} and is {new.get(key, 'not set')}"
        for key in sorted(keys)
        if json.dumps(old.get(key)) != json.dumps(new.get(key))  # a tuple is stored as a list
    ]


def _outdated_methods(
    store: Store, finished: set[Job], settings: dict[str, dict[str, Any]], same_samples: bool
) -> dict[str, str]:
    """Return the methods whose stored results would now be different, each with the reason."""
    with_results = {job.method for job in finished}
    reasons = {}
    for name, stored_setting in store.method_settings().items():
        if name not in with_results:
            continue
        if not same_samples:  # with equal features, only the removal of duplicates can differ
            reasons[name] = "evaluated on samples that include duplicates of training samples"
        elif change := _setting_change(stored_setting, settings.get(name, stored_setting)):
            reasons[name] = change
    return reasons


def _setting_change(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """Return how a method's stored setting differs from its new one, as a phrase, or None."""
    keys = [key for key in old | new if old.get(key) != new.get(key)]
    if not keys:
        return None
    if keys == ["revision"]:
        return "from another version of nusa, whose results differ"
    changes = [f"{key} {old.get(key)}, not {new.get(key)}" for key in keys if key != "revision"]
    return f"with {', '.join(changes)}"


def _outdated_message(
    folder: Path, reasons: dict[str, str], finished: set[Job], methods: Collection[str]
) -> str:
    """Return the message that names the outdated results and says how to discard them."""
    outdated = "; ".join(f"{name} {reason}" for name, reason in reasons.items())
    n_results = sum(job.method in reasons for job in finished)
    remedy = spell_option("redo", ",".join(reasons))
    if not set(reasons) <= set(methods):
        remedy += f", and the same in {spell_option('methods')}"
    return (
        f"{folder} holds {outdated}. Use another {spell_option('out')}, "
        f"or discard those {n_results} result(s) with {remedy}."
    )


def _with_history(
    description: Description, stored: Description, invocation: Invocation | None
) -> Description:
    """Return `description` with the stored commands and environments, and those of this run."""
    commands = list(stored.commands)
    if invocation and invocation.command not in commands:
        commands.append(invocation.command)
    environments = list(stored.environments)
    current_environment = environment()
    if current_environment not in environments:
        environments.append(current_environment)
    config = str(invocation.config) if invocation and invocation.config else None
    return description.model_copy(
        update={"commands": commands, "environments": environments, "config": config}
    )
