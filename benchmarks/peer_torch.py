"""Plain PyTorch: the paper's step with fused Adam, eager or compiled, and ranking."""

import math
from typing import Any

import torch
from harness import measure_on_device
from torch import Tensor
from torch.nn.functional import logsigmoid

import dglke_sub as ks


def _score(
    model: str, h: Tensor, r: Tensor, t: Tensor, gamma: float, rho: float, hake_weights: Tensor
) -> Tensor:
    if model == "TransE":
        return gamma - (h + r - t).abs().sum(-1)
    if model == "DistMult":
        return (h * r * t).sum(-1)
    (h1, h2), (t1, t2) = h.chunk(2, -1), t.chunk(2, -1)
    if model == "HAKE":
        phase, modulus, bias = r.chunk(3, -1)
        bias = torch.maximum(bias.clamp(max=1), -modulus.abs())
        angles = torch.sin((h1 + phase - t1) * (math.pi / 2 / rho)).abs().sum(-1)
        return (
            gamma
            - hake_weights[0] * angles
            - hake_weights[1] * (h2 * (modulus.abs() + bias) - t2 * (1 - bias)).norm(dim=-1)
        )
    r1, r2 = (
        r.chunk(2, -1)
        if model == "ComplEx"
        else ((r * math.pi / rho).cos(), (r * math.pi / rho).sin())
    )
    real, imaginary = h1 * r1 - h2 * r2, h1 * r2 + h2 * r1
    if model == "ComplEx":
        return (real * t1 + imaginary * t2).sum(-1)
    return gamma - ((real - t1).square() + (imaginary - t2).square() + 1e-30).sqrt().sum(-1)


def measure_step(
    data: str, settings: dict[str, Any], device: str = "cpu", compiled: bool = True
) -> dict[str, Any]:
    """Negatives are drawn without a filter, which favours this peer."""
    kg, s = ks.load(data), ks.Settings(**settings)
    reference_model = getattr(ks, s.model)(kg.relations, s.dim, kg.num_entities, s.gamma).to(device)
    entities, relations, rho = (
        reference_model.entity_embedding,
        reference_model.relation_embedding,
        reference_model.rho,
    )
    hake_weights = torch.tensor([0.5 * rho, 0.5], requires_grad=True, device=device)
    optimizer = torch.optim.Adam([entities, relations, hake_weights], s.lr, fused=True)
    triples = torch.tensor(kg.train, device=device)

    @torch.compile(disable=not compiled)
    def compute_loss(batch: Tensor, candidates: Tensor, weights: Tensor) -> Tensor:
        embeddings = entities[candidates]
        scores = _score(
            s.model,
            entities[batch[:, :1]],
            relations[batch[:, 1:2]],
            embeddings,
            s.gamma,
            rho,
            hake_weights,
        )
        negative_weights = (scores[:, 1:].detach() * s.temperature).softmax(1)
        terms = logsigmoid(scores[:, 0]) + (negative_weights * logsigmoid(-scores[:, 1:])).sum(1)
        total_loss = -(weights * terms).sum() / (2 * weights.sum())
        if s.regularization:
            total_loss = total_loss + s.regularization * (
                entities.abs().pow(3).sum() + relations.abs().pow(3).sum()
            )
        return total_loss

    def run_step(_: int) -> None:
        batch = triples[torch.randint(len(triples), (s.batch_size,), device=device)]
        negatives = torch.randint(kg.num_entities, (s.batch_size, s.negatives), device=device)
        weights = torch.rand(s.batch_size, device=device)
        optimizer.zero_grad()
        compute_loss(batch, torch.cat([batch[:, 2:], negatives], 1), weights).backward()
        optimizer.step()

    return measure_on_device(device, run_step, repeat=5, num_warm_up_calls=1)


@torch.no_grad()
def measure_ranking(data: str, model: str, dim: int, device: str) -> dict[str, Any]:
    """One unfiltered rank, eagerly, in batches of 16 as in the paper's code."""
    kg = ks.load(data)
    reference_model = getattr(ks, model)(kg.relations, dim, kg.num_entities).to(device)
    entities, batch = reference_model.entity_embedding, torch.tensor(kg.test[:16], device=device)
    hake_weights = torch.ones(2, device=device)

    def rank_triples(_: int) -> None:
        embeddings = (
            entities[batch[:, :1]],
            reference_model.relation_embedding[batch[:, 1:2]],
            entities[None],
        )
        scores = _score(
            model, *embeddings, reference_model.gamma, reference_model.rho, hake_weights
        )
        (scores > scores.gather(1, batch[:, 2:])).sum(1)

    return {
        "seconds": measure_on_device(
            device, rank_triples, repeat=5, num_warm_up_calls=1, min_seconds=1
        )["seconds"]
        / len(batch)
    }
