"""Put a report's files in place of an earlier report's, and of no others."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from nusa.support.files import atomic_write, check_overwrite

MANIFEST = ".report-files.json"
# A report of format 1 has no manifest, but its files have these names.
FORMAT_1_FILES = re.compile(
    r"figures/([0-9]+-[^/]+/)?(figure[234]-(accuracy|curves|histograms)|auroc-by-(known|cost)"
    r"|unknown-classes|ablation)\.(png|pdf)"
    r"|tables/([0-9]+-[^/]+/)?(ranking|summary|splits|claims|comparison|unknown-classes)"
    r"\.(csv|md|tex)"
)


def publish(out: Path, files: Mapping[str, bytes]) -> None:
    """Write `files` under `out`, and remove those of the last report that it does not have."""
    earlier = _earlier_files(out)
    check_overwrite(out / "report.html", "a report", _is_report)
    for name in files.keys() - earlier.keys() - {"report.html"}:
        check_overwrite(
            out / name, "a report's file", lambda path: path.read_bytes() in files.values()
        )
    written = {name: _hash(content) for name, content in files.items()}
    _write(out / MANIFEST, json.dumps(earlier | written).encode())  # in case this is cut short
    for name, content in files.items():
        _write(out / name, content)
    for name in earlier.keys() - written.keys():
        if _hash((out / name).read_bytes()) == earlier[name]:  # an edited file is its editor's
            (out / name).unlink()
            with suppress(OSError):
                (out / name).parent.rmdir()
    _write(out / MANIFEST, json.dumps(written, indent=0).encode())


def _earlier_files(out: Path) -> dict[str, str]:
    """The hash, as written, of each figure and table of the last report that is still there."""
    present = {
        path.relative_to(out).as_posix(): path
        for folder in ("figures", "tables")
        for path in (out / folder).rglob("*")
        if path.is_file()
    }
    with suppress(OSError, ValueError, AttributeError):
        listed = json.loads((out / MANIFEST).read_bytes())
        return {name: hashed for name, hashed in listed.items() if name in present}
    if not (out / "report.html").is_file() or not _is_report(out / "report.html"):
        return {}
    return {
        n: _hash(path.read_bytes()) for n, path in present.items() if FORMAT_1_FILES.fullmatch(n)
    }


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<title>Open-set report: " in file.read(1000)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path) as scratch:
        scratch.write_bytes(content)
