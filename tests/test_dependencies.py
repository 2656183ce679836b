"""The declared dependencies."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement


def test_oldest_torch_has_a_safe_weights_only():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    (torch,) = (r for r in map(Requirement, project["dependencies"]) if r.name == "torch")
    assert list(torch.specifier.filter(["2.5.1", "2.6.0"])) == ["2.6.0"]
