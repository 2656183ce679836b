import pytest

from dglke_sub.cli.arguments import build_parser
from dglke_sub.cli.flags import replace_parameters
from dglke_sub.cli.main import main


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("lower `batch_size` or `dim`", "lower --batch-size or --dim"),
        ("`columns='1,2'`", "--columns 1,2"),
        ("`columns=[1, 2]`", "--columns 1,2"),
        ("`columns='first name,b'`", "--columns 'first name,b'"),
        ("`header=True` or `header=False`", "--header or --no-header"),
        ("`prune=False`, `holdout=0`, `steps=N`", "--no-prune, --holdout 0, --steps N"),
        ("`symmetric=['r', 's']`", "--symmetric r s"),
        ("`pos_weight`, `kg.graph`, `k=3`", "`pos_weight`, `kg.graph`, `k=3`"),
    ],
)
def test_replace_parameters(message, expected):
    flags = build_parser().parse_args(["tune", "data", "--out", "study"]).flags
    assert replace_parameters(message, flags) == expected


def test_errors_and_warnings_show_flags(tmp_path, capsys):
    data = tmp_path / "edges.tsv"
    data.write_text("".join(f"e{i}\tr\te{i + 1}\n" for i in range(20)))
    arguments = ["train", str(data), "--out", str(tmp_path / "run"), "--model", "ComplEx"]
    assert main([*arguments, "--loss", "sigmoid", "--negative-mode", "all"]) == 1
    assert "change --negative-mode or --loss" in capsys.readouterr().err
    arguments = ["weights", str(data), "--out", str(tmp_path / "weights.tsv"), "--model", "RESCAL"]
    assert main(arguments) == 0
    assert "--subsampling" in capsys.readouterr().err
