"""The rules of a run folder: one run at a time, one experiment, and nothing discarded unasked."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nusa.settings.methods import Method
from nusa.support.errors import InputError, spell_option
from nusa_experiments.config.description import Description, Invocation, environment
from nusa_experiments.evaluation.jobs import Job
from nusa_experiments.store.database import FILE_NAME, Store, open_store


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, however that happens."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "run.lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(
            f"{folder} is in use by another run. Wait, or use another {spell_option('out')}."
        ) from error
    with lock:
        yield


def stored_description(folder: Path) -> Description | None:
    """What the folder holds, if it holds a run."""
    if not (folder / FILE_NAME).is_file() or not (folder / FILE_NAME).stat().st_size:
        return None
    with open_store(folder) as store:
        return Description.model_validate(held) if (held := store.description()) else None


def begin_run(
    store: Store,
    folder: Path,
    run: Description,
    methods: dict[str, Method],
    jobs: Sequence[Job],
    redone: set[str],
    invocation: Invocation | None,
) -> None:
    """Check this run against the folder's, then record it. A refusal changes nothing."""
    held = store.description()
    stored = Description.model_validate(held) if held else run
    run.check_matches(stored, folder)
    finished, discard = store.finished(), {job for job in jobs if job.method in redone}
    settings = {name: method.setting for name, method in methods.items()}
    changes = {
        name: change
        for name, old in store.methods().items()
        if any(job.method == name for job in finished)
        and (change := _change(old, settings.get(name, old), stored.labels != run.labels))
    }
    if kept := [name for name in changes if name not in redone]:
        count = sum(job.method in kept for job in finished)
        listed = "" if set(kept) <= set(methods) else f", and the same in {spell_option('methods')}"
        raise InputError(
            f"{folder} holds {'; '.join(f'{name} {changes[name]}' for name in kept)}. Use another "
            f"{spell_option('out')}, or discard those {count} result(s) with "
            f"{spell_option('redo', ','.join(kept))}{listed}."
        )
    discard |= {job for job in finished if job.method in changes}
    commands = [*stored.commands, *([invocation.command] if invocation else [])]
    machine = environment()
    update = {
        "commands": list(dict.fromkeys(commands)),
        "environments": stored.environments + [machine] * (machine not in stored.environments),
        "config": invocation and invocation.config and str(invocation.config),
        "begun_in_format": stored.begun_in_format,
    }
    store.begin(run.model_copy(update=update).model_dump(mode="json"), settings, discard)


def _change(old: dict[str, Any], new: dict[str, Any], other_rows: bool) -> str:
    """Why a method's stored results are not what it would give now, if they are not."""
    if other_rows:
        return "as scored on copies of training rows"
    keys = [key for key in old | new if old.get(key) != new.get(key)]
    if keys == ["revision"]:
        return "from another version of nusa, whose results differ"
    changes = ", ".join(f"{k} {old.get(k)}, not {new.get(k)}" for k in keys if k != "revision")
    return changes and f"with {changes}"
