import shlex

from dglke_sub.cli.main import main
from dglke_sub.models import MODELS

from support.data import SMALL_TRAIN_FLAGS

PLUGIN_SOURCE = """
import dglke_sub as ks

class PluginModel(ks.Model):
    distance = ks.DOT

    def query(self, anchor, relation, side):
        return anchor + relation
"""


def test_model_is_available_only_with_its_plugin(synthetic_kg_directory, tmp_path, cli, capsys):
    plugin, run = tmp_path / "my model.py", tmp_path / "run"
    plugin.write_text(PLUGIN_SOURCE)
    words = "train", synthetic_kg_directory, "--out", run, "--model", "PluginModel"
    flags = "--plugin", str(plugin), "--subsampling", "none", *SMALL_TRAIN_FLAGS
    assert main([*map(str, words), *flags]) == 0
    _, *hint = shlex.split(capsys.readouterr().out.splitlines()[-1].removeprefix("Next: "))
    for command in (hint[:2], ["compare", run, run], ["export", run, "--out", tmp_path / "export"]):
        del MODELS["PluginModel"]
        assert "PluginModel" in cli(*command, expect_error=True)
        assert cli(*command, *hint[2:])
    del MODELS["PluginModel"]
    assert "--plugin" in cli("evaluate", run, "--plugin", tmp_path / "absent.py", expect_error=True)
