"""The command that `train` suggests runs as printed."""

import shlex
import subprocess
import sys

import pytest

from dglke_sub.cli.main import main

TRIPLES = [(f"-it's {i}", "next to", f"-it's {(i + j) % 30}") for i in range(30) for j in (1, 2)]


def train_and_get_hint(directory, capsys, *flags):
    (directory / "g.tsv").write_text("".join("\t".join(row) + "\n" for row in TRIPLES))
    settings = ["--dim", "8", "--steps", "4", "--subsampling", "none"]
    assert main(["train", "g.tsv", "--out=-my run", *settings, *flags]) == 0
    return capsys.readouterr().out.splitlines()[-1].removeprefix("Next: ")


@pytest.mark.parametrize(("holdout", "expected"), [("0.1", "hits@10"), ("0", "next to")])
def test_hint_arguments_give_a_result(tmp_path, monkeypatch, capsys, holdout, expected):
    monkeypatch.chdir(tmp_path)
    _, *words = shlex.split(train_and_get_hint(tmp_path, capsys, "--holdout", holdout))
    assert main(words) == 0
    assert expected in capsys.readouterr().out


def test_hint_runs_without_activated_environment(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "dglke_sub/__main__.py")])
    hint = train_and_get_hint(tmp_path, capsys, "--holdout", "0")
    result = subprocess.run(hint, shell=True, capture_output=True, text=True)
    assert "next to" in result.stdout, result.stderr


@pytest.mark.parametrize(("path", "expected"), [("venv", "dglke-sub"), ("other", "venv/dglke-sub")])
def test_hint_names_script_by_path_unless_shell_finds_it(
    tmp_path, monkeypatch, capsys, path, expected
):
    monkeypatch.chdir(tmp_path)
    for directory in ("venv", "other"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "dglke-sub").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path / path))
    monkeypatch.delenv("UV_RUN_RECURSION_DEPTH", raising=False)
    monkeypatch.setattr(sys, "argv", ["venv/dglke-sub"])
    assert shlex.split(train_and_get_hint(tmp_path, capsys))[0] == expected
