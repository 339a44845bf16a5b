"""Write a report's files. They replace an earlier report's files, but never a user's."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from nusa.support.output import Output, hash_file

PAGE = "report.html"
PAGE_MARK = b"<title>Open-set report: "  # tells our page from another of the same name
PAGE_MARK_WITHIN = 1000  # bytes from the start

RECORD = ".report-files.json"
# Release 0.1 kept no record, but its files have these names.
RELEASE_0_1_FILES = re.compile(
    r"figures/([0-9]+-[^/]+/)?(figure[234]-(accuracy|curves|histograms)|auroc-by-(known|cost)"
    r"|unknown-classes|ablation)\.(png|pdf)"
    r"|tables/([0-9]+-[^/]+/)?(ranking|summary|splits|claims|comparison|unknown-classes)"
    r"\.(csv|md|tex)"
)


def write_files(out: Path, files: Mapping[str, bytes]) -> None:
    """Write `files` under `out`, and remove the earlier report's files that are not among them.

    Raises `InputError`, before writing anything, if a user's file or edit is in the way.
    """
    contents = {out / name: content for name, content in files.items()}
    unrecorded = _files_of_unrecorded_report(out)

    def is_ours(path: Path) -> bool:
        if path == out / PAGE:
            return _is_report_page(path)
        return path in unrecorded or path.read_bytes() == contents[path]

    output = Output(record=out / RECORD, kind="a report's file", is_ours=is_ours)
    old_hashes = output.recorded_hashes()
    # Without a record, nothing tells whether a CSV file was edited, so none is removed.
    old_hashes |= {path: hash_file(path) for path in unrecorded if path.suffix != ".csv"}
    output.write(contents)
    for path in _figures_and_tables(out) - contents.keys():
        if path in old_hashes and hash_file(path) == old_hashes[path]:
            _remove(path)


def _figures_and_tables(out: Path) -> set[Path]:
    paths = [*(out / "figures").rglob("*"), *(out / "tables").rglob("*")]
    return set(filter(Path.is_file, paths))


def _files_of_unrecorded_report(out: Path) -> set[Path]:
    """Return the figures and tables of an earlier report that has no record, by their names."""
    if (out / RECORD).exists() or not (out / PAGE).is_file() or not _is_report_page(out / PAGE):
        return set()
    return {
        path
        for path in _figures_and_tables(out)
        if RELEASE_0_1_FILES.fullmatch(path.relative_to(out).as_posix())
    }


def _remove(path: Path) -> None:
    """Remove a file, and then its folder if that is empty."""
    path.unlink()
    with suppress(OSError):
        path.parent.rmdir()


def _is_report_page(path: Path) -> bool:
    with path.open("rb") as file:
        return PAGE_MARK in file.read(PAGE_MARK_WITHIN)
