"""docs/code.md names only files that exist, and leaves out no package."""

import re

from support import ROOT

PAGE = (ROOT / "docs/code.md").read_text(encoding="utf-8")
NAMED = set(re.findall(r"`([\w./]+(?:\.py|/))`", PAGE))
PACKAGES = [ROOT / "nusa", ROOT / "experiments/nusa_experiments"]


def test_each_named_file_or_folder_exists():
    folders = [*PACKAGES, *(ROOT / name for name in ("cli", "docs", "tests"))]
    paths = [
        *ROOT.iterdir(),
        *PACKAGES,
        *(path for folder in folders for path in folder.rglob("*")),
    ]
    existing = [path.as_posix() + ("/" if path.is_dir() else "") for path in paths]
    names = [name for name in NAMED if "NAME" not in name]
    assert [name for name in names if not any(p.endswith(f"/{name}") for p in existing)] == []


def test_each_package_and_top_level_module_is_named():
    modules = {path.name for package in PACKAGES for path in package.glob("[!_]*.py")}
    folders = {f"{path.parent.name}/" for each in PACKAGES for path in each.glob("*/__init__.py")}
    assert (modules | folders) - NAMED == set()
