"""Model classes of the user: plugins and preset hints."""

import pytest

import dglke_sub as ks
from dglke_sub.models import get_model_class
from dglke_sub.models.registry import load_plugin
from dglke_sub.presets.negative_sampling import build_negative_sampling_preset
from dglke_sub.presets.paper import build_paper_preset
from dglke_sub.presets.softmax import build_softmax_preset

PLUGIN = """
from dglke_sub import TransE as Base

class {name}(Base):
    pass

assert __name__ != "__main__"
"""


def test_load_plugin_registers_model(tmp_path):
    (path := tmp_path / "random.py").write_text(PLUGIN.format(name="FromPlugin"))
    module = load_plugin(path)
    assert get_model_class("fromplugin") is module.FromPlugin
    assert module.__name__ != "random"


@pytest.mark.parametrize(
    ("file_name", "source", "error_type", "message"),
    [
        ("missing.py", None, ks.InputError, "existing .py file"),
        ("model.txt", "", ks.InputError, "existing .py file"),
        ("reserved.py", PLUGIN.format(name="RotatE"), ks.InputError, "name of a built-in"),
        ("broken.py", "1 / 0", ZeroDivisionError, "division"),
    ],
)
def test_load_plugin_rejects_invalid_file(tmp_path, file_name, source, error_type, message):
    if source is not None:
        (tmp_path / file_name).write_text(source)
    with pytest.raises(error_type, match=message):
        load_plugin(tmp_path / file_name)


@pytest.mark.parametrize("base", [ks.HAKE, ks.TransE, ks.ComplEx, ks.RESCAL])
def test_subclass_inherits_presets(synthetic_kg, base):
    type("Derived", (base,), {})
    build_preset = build_softmax_preset if base.is_bilinear() else build_negative_sampling_preset
    for build in (lambda kg, overrides: build_preset(kg, overrides, 1), build_paper_preset):
        expected, actual = (build(synthetic_kg, {"model": n}) for n in (base.__name__, "Derived"))
        assert actual | {"model": None} == expected | {"model": None}
