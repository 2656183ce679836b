"""The manual agrees with the source."""

import functools
import re
import runpy
from pathlib import Path

import pytest

import dglke_sub as ks

from support.data import SMALL_TRAIN_SETTINGS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_without_code_blocks(path):
    return re.sub(r"(?s)```.*?```", "", path.read_text("utf-8"))


def find_anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", read_without_code_blocks(path))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_reference_is_current():
    expected = runpy.run_path(str(ROOT / "docs/generate_reference.py"))["generate_reference"]()
    actual = (ROOT / "docs/reference.md").read_text("utf-8")
    assert actual.splitlines() == expected.splitlines(), "run `python docs/generate_reference.py`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_without_code_blocks(page)):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


def test_code_in_extending_page_runs(monkeypatch, synthetic_kg):
    monkeypatch.setattr(ks, "train", functools.partial(ks.train, **SMALL_TRAIN_SETTINGS))
    monkeypatch.setattr(ks, "synthetic_graph", lambda: synthetic_kg)
    page = (ROOT / "docs/extending.md").read_text("utf-8")
    namespace, runs = {"__name__": "extending"}, []
    for code in re.findall(r"(?s)```python\n(.*?)```", page):
        exec(code, namespace)
        runs.append(namespace.get("run"))
    _, model_run, metric_run, weighting_run, loss_run, scorer_run = runs
    assert model_run.settings.model == "SimplE"
    assert (metric_run.model.metric != 1).any()
    assert weighting_run.settings.subsampling == "inverse_count"
    assert loss_run.settings.loss == "MarginLoss"
    assert scorer_run.settings.model == "DegreeScorer"
