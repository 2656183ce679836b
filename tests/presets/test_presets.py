import pytest

import dglke_sub as ks
from dglke_sub.presets.resolution import get_resolved_settings, resolve_sub_model_settings


def test_paper_preset_gives_published_settings(test_data_directory):
    kg = ks.load(test_data_directory / "data/WN18RR")
    settings = get_resolved_settings(kg, {"preset": "paper", "model": "DistMult"})
    assert (settings.dim, settings.negatives, settings.lr, settings.steps) == (
        1000,
        1024,
        2e-3,
        80_000,
    )
    assert (settings.sub_model, settings.alpha, settings.mix) == ("ComplEx", 0.5, 0.9)
    assert (
        resolve_sub_model_settings(kg, settings).dim,
        resolve_sub_model_settings(kg, settings).gamma,
    ) == (500, 200)
    assert get_resolved_settings(kg, {"preset": "paper", "steps": 10}).sub_steps == 10


@pytest.mark.parametrize(
    ("data", "agreeing", "other", "other_model"),
    [
        ("WN18RR", {"loss": "sigmoid"}, {"relation_prediction": 1.0}, "ComplEx"),
        ("FB15k-237", {"loss": "softmax"}, {"gamma": 9.0}, "RotatE"),
    ],
)
def test_best_keeps_its_model_unless_a_setting_excludes_it(
    test_data_directory, data, agreeing, other, other_model
):
    kg, best = ks.load(test_data_directory / "data" / data), {"preset": "best"}
    assert get_resolved_settings(
        kg, best | agreeing | {"negative_mode": "shared"}
    ) == get_resolved_settings(kg, best)
    assert get_resolved_settings(kg, best | other).model == other_model


def test_alpha_is_low_only_for_mix_on_a_large_dense_graph(test_data_directory):
    graphs = [
        ks.load(test_data_directory / "data" / name) for name in ("WN18RR", "CoDEx-S", "FB15k-237")
    ]
    assert [get_resolved_settings(kg, {"model": "RotatE"}).alpha for kg in graphs] == [
        0.5,
        0.4,
        0.1,
    ]
    assert {get_resolved_settings(kg, {"subsampling": "mbs"}).alpha for kg in graphs} == {0.5}
