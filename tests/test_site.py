"""The manual builds as a site without a warning, and works from its folder without a network."""

import re
import subprocess
import sys
from urllib.parse import unquote

import pytest
from playwright.sync_api import expect

from browser import chromium
from support import ROOT


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--fail-on-warning", "--conf-dir", ROOT / "docs"]
    build = subprocess.run(
        [sys.executable, "-m", "sphinx", *options, ROOT, folder], capture_output=True, text=True
    )
    assert build.returncode == 0, build.stderr
    return folder


def test_every_relative_link_leads_to_a_file_in_the_site(site):
    broken = [
        (page.name, link)
        for page in site.rglob("*.html")
        for link in re.findall(r'(?:href|src)="(?!\w+:)([^"#?]+)', page.read_text(encoding="utf-8"))
        if not (page.parent / unquote(link)).is_file()
    ]
    assert broken == []


def test_the_reference_has_our_public_members_only(site):
    names = re.findall(r'id="(nusa[\w.]+)"', (site / "docs/api.html").read_text(encoding="utf-8"))
    assert "nusa.Model.fit" in names
    assert "nusa.NuSAClassifier.predict_open" in names  # inherited from a class of ours
    assert "nusa.NuSAClassifier.get_params" not in names  # inherited from scikit-learn
    assert "nusa.Prediction.unscored" not in names  # marked private


def test_a_search_from_the_first_page_finds_a_method_without_a_network(site, program):
    with chromium(program) as browser:
        page = browser.new_page(offline=True)
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto((site / "index.html").as_uri())
        page.wait_for_url("**/README.html")
        page.get_by_placeholder("Search").fill("patch_scores")
        page.keyboard.press("Enter")
        page.get_by_role("link", name="nusa.Model.patch_scores").click()
        expect(page.locator("dt:target")).to_contain_text("patch_scores")
    assert [url for url in requested if not url.startswith("file:")] == []
