"""The folder of a review: all of its files are replaced together, and no edit is lost."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from nusa.monitoring import group_files, review_page
from nusa.support.errors import InputError, spell_option
from nusa.support.files import protect_inputs, starts_with
from nusa.support.output import Output, remove_if_unchanged

RECORD = ".review-files.json"
# How each of the three files of every review begins, in every release.
OPENINGS = {
    "review.json": ('{\n "rows":',),
    "review.html": (review_page.OPENING,),
    "groups.csv": ("row,group", "file,group"),
}


def check_review_folder(folder: Path, source: Path | None = None) -> None:
    """Refuse a folder in which a review would replace its `source`, an edit or another's file."""
    output = _output(folder)
    paths = [*(folder / name for name in OPENINGS), *_earlier_group_files(output)]
    for path in paths:
        protect_inputs(path, source)
        if path.parent != folder and source and source.resolve() == path.parent.resolve():
            raise InputError(
                f"This review would replace its input {source}. Choose another "
                f"{spell_option('out')}."
            )
    output.check(*paths)


def write_review_folder(folder: Path, writers: Mapping[str, group_files.Writer]) -> None:
    """Write all of these files or none, and then remove an earlier review's other group files."""
    check_review_folder(folder)
    output = _output(folder)
    earlier = _earlier_group_files(output)
    paths = [folder / name for name in writers]
    with output.writing(*paths) as temporaries:
        for write, temporary in zip(writers.values(), temporaries, strict=True):
            write(temporary)
    for path in earlier.keys() - paths:
        if remove_if_unchanged(path, earlier[path]):
            with suppress(OSError):  # its folder may hold more
                path.parent.rmdir()


def _output(folder: Path) -> Output:
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a review is a folder.")
    return Output(
        record=folder / RECORD,
        kind="a review",
        is_ours=lambda path: path.name in OPENINGS and starts_with(*OPENINGS[path.name])(path),
    )


def _earlier_group_files(output: Output) -> dict[Path, str]:
    """Return the hash of each group file that the last review wrote."""
    folder = output.record.parent
    return {
        path: digest
        for path, digest in output.recorded_hashes().items()
        if path.is_relative_to(folder)
        and re.fullmatch(group_files.NAME_PATTERN, path.relative_to(folder).as_posix())
    }
