"""Sphinx's configuration for the manual. `make docs` builds it.

The source folder is the repository's root, so that each relative link means the same in the site
as in the repository.
"""

import os
import re
import shutil
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.addnodes import download_reference, pending_xref
from sphinx.application import Sphinx

import nusa

ROOT = Path(__file__).resolve().parents[1]
SIDEBAR = {
    "Your data": ["deploying", "text", "images", "defects", "library"],
    "In production": ["in-use", "review", "evaluating", "privacy"],
    "Your network": ["networks", "benchmark", "baselines"],
    "Results": ["results", "reproduction", "performance", "alternatives"],
    "How it works": ["methods", "embeddings", "calibration", "report", "code"],
    "Reference": ["glossary", "commands", "settings", "formats", "detectors", "api"],
}
# The reports link to their figures and to each other, so their folders are copied whole.
PUBLISHED_REPORTS = ["results/paper", "results/open-set", "results/benchmark"]
UNPUBLISHED_FILES = shutil.ignore_patterns(".*", "features", "*.sqlite")
LINK_TO_MARKDOWN = re.compile(r'(href="[./]*docs/[\w-]+)\.md\b')
INDEX_PAGE = '<!doctype html><meta http-equiv="refresh" content="0; url=README.html">\n'

project = "nusa"
release = nusa.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "skinny/README.md", "docs/*.md"]
exclude_patterns = [".*", "build", "data"]  # large folders, which need not be searched

myst_enable_extensions = ["html_image"]
myst_heading_anchors = 4
smartquotes = False  # it would turn --flag into a dash
highlight_language = "none"

default_role = "literal"  # the docstrings put code in single backticks
autodoc_default_options = {"members": True, "inherited-members": True, "member-order": "bysource"}
autodoc_typehints = "none"  # the Parameters sections give the types
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"nusa {release}"
html_static_path = ["manual.css"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False


def add_sidebar(app: Sphinx, page: str, source: list[str]) -> None:
    """Append the tables of contents to the README, where they would be noise in plain Markdown."""
    if page != root_doc:
        return
    sections = {title: [f"docs/{name}" for name in names] for title, names in SIDEBAR.items()}
    sections["More"] = sorted(app.env.found_docs.difference([root_doc], *sections.values()))
    for title, pages in sections.items():
        lines = ["", "```{toctree}", ":hidden:", f":caption: {title}", *pages, "```", ""]
        source[0] += "\n".join(lines)


def link_to_reports(app: Sphinx, doctree: nodes.document) -> None:
    """Point links into the reports' folders at their copies. Any other file is a download."""
    folder = (ROOT / app.env.docname).parent
    for link in [*doctree.findall(download_reference), *doctree.findall(pending_xref)]:
        target = link["reftarget"]
        is_markdown = link.get("refdomain") == "doc"  # then the target is a page's name
        path = ROOT / f"{target}.md" if is_markdown else (folder / target).resolve()
        if path.is_dir():
            path /= "report.html"
        if path.is_file() and any(path.is_relative_to(ROOT / name) for name in PUBLISHED_REPORTS):
            url = Path(os.path.relpath(path, folder)).as_posix()
            link.replace_self(nodes.reference("", "", *link.children, refuri=url))


def skip_members_of_libraries(
    app: Sphinx, kind: str, name: str, member: Any, *_: Any
) -> bool | None:
    """Leave out what a class inherits from scikit-learn, torch or Python."""
    function = getattr(member, "fget", member)  # of a property
    is_ours = (getattr(function, "__module__", None) or "").startswith("nusa")
    return None if is_ours else True  # None leaves the choice to autodoc


def add_index_and_reports(app: Sphinx, error: Exception | None) -> None:
    """Write the files that Sphinx does not."""
    if error:
        return
    (app.outdir / "index.html").write_text(INDEX_PAGE, encoding="utf-8")
    for name in PUBLISHED_REPORTS:
        shutil.copytree(
            ROOT / name, app.outdir / name, ignore=UNPUBLISHED_FILES, dirs_exist_ok=True
        )
        for report in (app.outdir / name).rglob("report.html"):
            page = report.read_text(encoding="utf-8")
            report.write_text(LINK_TO_MARKDOWN.sub(r"\1.html", page), encoding="utf-8")


def setup(app: Sphinx) -> None:
    """Register the hooks."""
    app.connect("source-read", add_sidebar)
    app.connect("doctree-read", link_to_reports, priority=0)  # before downloads are collected
    app.connect("autodoc-skip-member", skip_members_of_libraries)
    app.connect("build-finished", add_index_and_reports)
