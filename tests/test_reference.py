"""Against the numbers of the paper's own code."""

import json

import numpy as np
import pytest
import torch

import dglke_sub as ks
from dglke_sub.graph.homogeneous import get_feature
from dglke_sub.kernels.pairwise import Pools
from dglke_sub.sides import SIDE_NAMES
from dglke_sub.subsampling.sub_model_scores import score_edges
from dglke_sub.training.step import Step

from support.data import MODEL_NAMES


class ReferenceCase:
    def __init__(self, test_data_directory, model):
        self.run_directory, self.data = (
            test_data_directory / "reference" / model,
            test_data_directory / "reference" / "data",
        )
        self.run = ks.import_run(self.run_directory, self.data)
        self.kg, self.model = self.run.kg, self.run.model
        self.expected = np.load(self.run_directory / "expected.npz")
        self.config = json.loads((self.run_directory / "config.json").read_text())
        lines = (self.data / "relations.dict").read_text().splitlines()
        self.relation_rows = [self.kg.get_relation_id(line.split("\t")[1]) for line in lines]

    def create_batch(self, side):
        name, expected = SIDE_NAMES[side], self.expected
        rows, negatives = (
            expected[f"{name}_rows"],
            torch.tensor(expected[f"{name}_negatives"]).long(),
        )
        heads, relations, tails = torch.tensor(self.kg.train[rows]).T
        anchors, answers = (heads, tails) if side == ks.TAIL else (tails, heads)
        weights = (
            torch.tensor(expected[f"mbs_freq_{kind}"][rows, side]).float()
            for kind in ("pos", "neg")
        )
        mask = torch.ones_like(negatives, dtype=torch.bool)
        return ks.Batch(
            side, torch.tensor(rows), anchors, relations, answers, Pools(negatives), mask, *weights
        )

    def assert_loss_and_gradients(self, side, loss, gradients):
        name = SIDE_NAMES[side]
        assert loss.item() == pytest.approx(float(self.expected[f"{name}_loss"]), rel=1e-5)
        gradients["relation_embedding"] = gradients["relation_embedding"][self.relation_rows]
        for parameter, gradient in gradients.items():
            expected = self.expected[f"{name}_grad_{parameter}"]
            np.testing.assert_allclose(gradient, expected, atol=1e-4 * np.abs(expected).max())


@pytest.fixture(params=MODEL_NAMES)
def reference_case(request, test_data_directory):
    return ReferenceCase(test_data_directory, request.param)


def test_scores_match_reference(reference_case):
    expected = reference_case.expected["train_score"]
    np.testing.assert_allclose(
        reference_case.run.score(reference_case.kg.get_named_triples()), expected, atol=1e-4
    )
    np.testing.assert_allclose(
        score_edges(reference_case.kg.graph, reference_case.run),
        expected[reference_case.kg.edge_to_train_index],
        atol=1e-4,
    )


@pytest.mark.parametrize("method", ["cbs", "mbs", "mix"])
def test_weights_match_reference(reference_case, method):
    g = reference_case.kg.graph
    ks.add_model_frequencies(g, reference_case.run)
    for variant in ("base", "freq", "uniq"):
        ks.add_weights(g, method, variant, alpha=0.7, mix=0.3)
        for kind in ("pos", "neg"):
            expected = reference_case.expected[f"{method}_{variant}_{kind}"][
                reference_case.kg.edge_to_train_index
            ]
            np.testing.assert_allclose(get_feature(g, f"{kind}_weight"), expected, rtol=1e-4)


@pytest.mark.parametrize("side", [ks.TAIL, ks.HEAD])
def test_loss_and_gradients_through_message_functions(reference_case, side):
    import dgl

    batch, model = reference_case.create_batch(side), reference_case.model
    triples = batch.get_triples(
        torch.cat([batch.answers[:, None], batch.negatives], dim=1)
    ).flatten(0, 1)
    scores = torch.zeros(len(triples))
    for relation in triples[:, 1].unique():
        chosen = triples[:, 1] == relation
        g = dgl.graph(
            (triples[chosen, 0], triples[chosen, 2]), num_nodes=reference_case.kg.num_entities
        )
        g.ndata["h"] = model.entity_embedding
        g.apply_edges(model.edge_score(reference_case.kg.relations[relation]))
        scores[chosen] = g.edata["score"]
    scores = scores.view(len(batch.eids), -1)
    loss = ks.sigmoid_loss(
        scores[:, 0], scores[:, 1:], batch, reference_case.config["adversarial_temperature"]
    )
    tables = model.entity_embedding, model.relation_embedding
    loss = loss + reference_case.config["regularization"] * sum(
        table.abs().pow(3).sum() for table in tables
    )
    loss.backward()
    reference_case.assert_loss_and_gradients(
        side, loss, {name: p.grad for name, p in model.named_parameters()}
    )


@pytest.mark.parametrize("side", [ks.TAIL, ks.HEAD])
def test_loss_and_gradients_of_the_fused_step(reference_case, side):
    settings = ks.Settings(
        optimizer="dense",
        regularize="tables",
        regularization=reference_case.config["regularization"],
        temperature=reference_case.config["adversarial_temperature"],
    )
    step = Step(reference_case.model, settings)
    loss = step(reference_case.create_batch(side), 0)
    # After one step, Adam's first moment is a tenth of the gradient.
    reference_case.assert_loss_and_gradients(
        side, loss, {name: 10 * optimizer.exp_avg for name, optimizer in step.optimizers.items()}
    )


def test_imported_metrics_match_reference(reference_case, cli, tmp_path):
    cli(
        "import",
        reference_case.run_directory,
        "--data",
        reference_case.data,
        "--out",
        tmp_path / "run",
    )
    result = cli("evaluate", tmp_path / "run")
    for name, value in json.loads(
        (reference_case.run_directory / "metrics.json").read_text()
    ).items():
        assert result[name] == pytest.approx(value, abs=1e-6)


def test_weights_command_matches_reference(test_data_directory, cli, tmp_path):
    case = ReferenceCase(test_data_directory, "ComplEx")
    case.run.save(tmp_path / "sub")
    flags = "--sub-model", tmp_path / "sub", "--alpha", 0.7, "--mix", 0.3, "--subsampling", "mix"
    cli("weights", case.data, "--out", tmp_path / "w.tsv", *flags)
    table = np.loadtxt(tmp_path / "w.tsv", delimiter="\t", skiprows=1, usecols=range(3, 7))
    np.testing.assert_allclose(table[:, ::2], case.expected["mix_freq_pos"], rtol=1e-4)
    np.testing.assert_allclose(table[:, 1::2], case.expected["mix_freq_neg"], rtol=1e-4)
