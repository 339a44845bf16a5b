"""Write a report's files. They replace an earlier report's files, but never a user's."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from nusa.support.files import atomic_write, check_overwrite

PAGE = "report.html"
PAGE_MARK = b"<title>Open-set report: "  # tells our page from another of the same name
PAGE_MARK_WITHIN = 1000  # bytes from the start

MANIFEST = ".report-files.json"  # the hash of each file as it was written
HASH_LENGTH = 16
# Release 0.1 wrote no manifest, but its files have these names.
RELEASE_0_1_FILES = re.compile(
    r"figures/([0-9]+-[^/]+/)?(figure[234]-(accuracy|curves|histograms)|auroc-by-(known|cost)"
    r"|unknown-classes|ablation)\.(png|pdf)"
    r"|tables/([0-9]+-[^/]+/)?(ranking|summary|splits|claims|comparison|unknown-classes)"
    r"\.(csv|md|tex)"
)


def write_files(out: Path, files: Mapping[str, bytes]) -> None:
    """Write `files` under `out`, and remove the earlier report's files that are not among them.

    Raises `InputError`, before writing anything, if a file of the user's is in the way.
    """
    old_hashes = _earlier_report_hashes(out)
    check_overwrite(out / PAGE, "a report", _is_report_page)
    for name in files.keys() - old_hashes.keys() - {PAGE}:
        check_overwrite(
            out / name, "a report's file", lambda path: path.read_bytes() in files.values()
        )

    new_hashes = {name: _hash(content) for name, content in files.items()}
    # List both reports' files first, so that all are still known as ours after an interruption.
    _write(out / MANIFEST, json.dumps(old_hashes | new_hashes).encode())
    for name, content in files.items():
        _write(out / name, content)
    for name in old_hashes.keys() - new_hashes.keys():
        _remove_if_unchanged(out / name, old_hashes[name])
    _write(out / MANIFEST, json.dumps(new_hashes, indent=0).encode())


def _earlier_report_hashes(out: Path) -> dict[str, str]:
    """Return the hash, as written, of each figure and table left by an earlier report."""
    existing = {
        path.relative_to(out).as_posix(): path
        for folder in ("figures", "tables")
        for path in (out / folder).rglob("*")
        if path.is_file()
    }
    with suppress(OSError, ValueError, AttributeError):  # the manifest is absent or damaged
        manifest = json.loads((out / MANIFEST).read_bytes())
        return {name: file_hash for name, file_hash in manifest.items() if name in existing}
    if not (out / PAGE).is_file() or not _is_report_page(out / PAGE):
        return {}
    return {
        name: _hash(path.read_bytes())
        for name, path in existing.items()
        if RELEASE_0_1_FILES.fullmatch(name)
    }


def _remove_if_unchanged(path: Path, written_hash: str) -> None:
    """Remove a file unless the user has edited it, and then its folder if that is empty."""
    if _hash(path.read_bytes()) != written_hash:
        return
    path.unlink()
    with suppress(OSError):
        path.parent.rmdir()


def _is_report_page(path: Path) -> bool:
    with path.open("rb") as file:
        return PAGE_MARK in file.read(PAGE_MARK_WITHIN)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:HASH_LENGTH]


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)
