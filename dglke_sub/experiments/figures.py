"""The report's figures. Each function draws on the axes it is given."""

import base64
import io
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from ..graph.homogeneous import get_feature
from ..graph.knowledge_graph import KnowledgeGraph
from ..sides import ANCHOR_COLUMN, SIDES
from ..subsampling.counts import add_counts
from ..subsampling.frequencies import add_frequencies_from_scores
from .run_groups import WEIGHT_BINS, DatasetResults, SeedGroup

_COLOURS = ("#777777", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
"""By `SeedGroup.method_index`."""
_LINE_STYLES = {"freq": "-", "base": "--", "uniq": ":"}
_HATCHES = {"freq": "", "base": "//", "uniq": ".."}
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.hashsalt": "dglke_sub",
}


def render_figure(plot: Callable[[Any, Any], None], data: Any) -> str:
    """Return the figure that `plot(axes, data)` draws, as a data URI."""
    with rc_context(_STYLE):
        figure = Figure((5.2, 3.0), layout="constrained")
        plot(axes := figure.subplots(), data)
        if handles := dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True)):
            options: Any = {"loc": "outside right upper", "frameon": False, "fontsize": 8}
            figure.legend(handles.values(), handles, **options)
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _set_log_scale(axis: Any) -> None:
    getattr(axis.axes, f"set_{axis.axis_name}scale")("log")
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _get_style(group: SeedGroup) -> dict[str, Any]:
    color = _COLOURS[group.method_index % len(_COLOURS)]
    return {
        "color": color,
        "linestyle": _LINE_STYLES[group.settings.variant],
        "label": group.method,
    }


def _plot_bars(axes: Any, clusters: dict[str, list[tuple[SeedGroup, float]]]) -> None:
    width = 0.8 / max(map(len, clusters.values()))
    for x, cluster in enumerate(clusters.values()):
        for index, (group, height) in enumerate(cluster):
            style = _get_style(group) | {
                "hatch": _HATCHES[group.settings.variant],
                "linestyle": "-",
            }
            offset = (index - (len(cluster) - 1) / 2) * width
            axes.bar(x + offset, height, width, edgecolor="white", **style)
    axes.set_xticks(range(len(clusters)), clusters)


def plot_mrr_by_method(axes: Any, results: DatasetResults) -> None:
    clusters = {
        model: [(group, float(group.compute_reciprocal_ranks().mean())) for group in groups]
        for model, groups in results.groups.items()
    }
    _plot_bars(axes, clusters)
    axes.set(ylabel="MRR")


def _compute_query_counts(kg: KnowledgeGraph) -> Any:
    add_counts(g := kg.graph.local_var())
    return get_feature(g, "count").numpy()


def plot_queries_seen_once(axes: Any, results: DatasetResults) -> None:
    kg = results.kg
    edges, counts = kg.train[kg.edge_to_train_index], _compute_query_counts(kg)
    queries = [edges[counts[:, side] == 1][:, [ANCHOR_COLUMN[side], 1]] for side in SIDES]
    anchors, relations = np.concatenate(queries).T
    indices = np.unique(np.linspace(0, len(anchors) - 1, min(400, len(anchors))).astype(int))
    for label, frequencies in (
        ("its entity", np.bincount(edges[:, ::2].ravel())[anchors]),
        ("its relation", np.bincount(edges[:, 1])[relations]),
    ):
        axes.plot(indices, np.sort(frequencies)[::-1][indices], label=label)
    if len(anchors):
        _set_log_scale(axes.yaxis)
    axes.set(xlabel="queries seen once, sorted", ylabel="training triples with")


def plot_rarest_queries(axes: Any, results: DatasetResults) -> None:
    kg = results.kg
    edges, counts = kg.train[kg.edge_to_train_index], _compute_query_counts(kg).T.ravel()
    keys = np.concatenate([2 * kg.schema.compute_query_keys(edges, side) + side for side in SIDES])
    # Far more than 100 queries are seen once, so ties are broken at random.
    distinct = np.random.default_rng(0).permutation(np.unique(keys, return_index=True)[1])
    rarest = distinct[np.argsort(counts[distinct], kind="stable")[:100]][::-1]
    for name, scores in results.sub_scores.items():
        add_frequencies_from_scores(g := kg.graph.local_var(), scores)
        frequencies = get_feature(g, "log_query_freq").double().exp().numpy().T.ravel()
        axes.plot(100 * frequencies[rarest] / len(counts), label=f"MBS: {name}", linewidth=1)
    axes.plot(100 * counts[rarest] / len(counts), label="CBS", color="black")
    axes.set(xlabel="the 100 rarest queries", ylabel="probability (%)", ylim=0)


def plot_learning_curves(axes: Any, groups: list[SeedGroup]) -> None:
    """Validation MRR, or the loss where there was no validation among all candidates."""
    histories = [(group, history) for group in groups for history in group.histories]
    has_mrr = all("mrr" in (history.get("validations") or [{}])[0] for _, history in histories)
    series, metric = ("validations", "mrr") if has_mrr else ("losses", "loss")
    for group, history in histories:
        steps, values = ([p[key] for p in history.get(series, [])] for key in ("step", metric))
        axes.plot(steps, values, marker=".", linewidth=1, **_get_style(group))
    axes.set(xlabel="step", ylabel="validation MRR" if has_mrr else "loss")


def plot_weight_distributions(axes: Any, groups: list[SeedGroup]) -> None:
    for group in groups:
        if group.settings.has_weights:
            axes.stairs(group.weight_histogram, WEIGHT_BINS, **_get_style(group))
    _set_log_scale(axes.xaxis)
    axes.set(xlabel="weight", ylabel="fraction of weights")


def plot_gain_by_frequency(axes: Any, groups: list[SeedGroup]) -> None:
    baseline, clusters = groups[0], {}
    for label, part in baseline.metrics[0].by_frequency.items():
        mrrs = np.array([np.mean([m.by_frequency[label].mrr for m in g.metrics]) for g in groups])
        gains = zip(groups[1:], mrrs[1:] - mrrs[0], strict=True)
        clusters[f"{label}\n({part.num_queries:,})"] = list(gains)
    _plot_bars(axes, clusters)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set(xlabel="answers in training (queries)", ylabel=f"MRR less that of {baseline.method}")


def plot_reliability(axes: Any, groups: list[SeedGroup]) -> None:
    axes.plot([0, 1], [0, 1], color="#cccccc")
    for group in groups:
        if reliability := group.reliability:
            counts, *sums = (totals[reliability.counts > 0] for totals in reliability)
            label = f"{group.method}, error {reliability.expected_calibration_error:.3f}"
            style = _get_style(group) | {"label": label}
            axes.plot(sums[0] / counts, sums[1] / counts, marker="o", **style)
    axes.set(xlabel="probability, of each query's ten best", ylabel="fraction that are answers")
