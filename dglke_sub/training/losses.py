"""The weighted losses: the base class, negative sampling, and the softmax over entities."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from ..errors import InputError
from ..kernels import get_backend
from ..models.registry import check_options
from ..sampling.batch import Batch
from ..settings import Settings

LossAndGradients = tuple[Tensor, Tensor, Tensor]
"""A loss, and its gradients with respect to the positive and the negative scores."""

_BUILT_IN_NAMES = ("sigmoid", "softmax")
_LOSS_CLASSES: dict[str, type[Loss]] = {}
"""By lower-case name: the built-in losses, and the latest definition of each other subclass."""


def _normalize_weights(weights: Tensor, full_batch_weights: Tensor) -> Tensor:
    # Dividing by the batch's own sum keeps one very large weight from scaling down other batches.
    return weights / full_batch_weights.sum().clamp_min(1e-37)


def normalize_positive_weights(batch: Batch, full_batch: Batch) -> Tensor:
    """Return `batch.pos_weight`, scaled so that the weights of `full_batch` sum to 1."""
    return _normalize_weights(batch.pos_weight, full_batch.pos_weight)


def _check_shapes(positive: Tensor, negative: Tensor, batch: Batch) -> None:
    if negative.shape != batch.mask.shape or positive.shape != batch.mask.shape[:1]:
        raise ValueError(
            f"scores of shapes {tuple(positive.shape)} and {tuple(negative.shape)} "
            f"do not fit a batch of shape {tuple(batch.mask.shape)}"
        )


def _pad_log_weights(batch: Batch, negative: Tensor) -> tuple[Tensor, Tensor]:
    """Return each pool's log importance weights, 0 for random walks, and each example's pool."""
    pools = batch.pools
    if pools.pool_index is None:
        raise ValueError("the softmax needs a batch from an EdgeSampler with `loss='softmax'`")
    log_weights = negative.new_zeros(len(pools.ids), negative.shape[1])
    if pools.log_weights is not None:
        log_weights[:, : pools.ids.shape[1]] = pools.log_weights
    return log_weights, pools.pool_index


class Loss(nn.Module):
    """Base class of losses. A subclass defines `forward` in plain torch.

    Training applies the edge weights, sums over the batch and differentiates with autograd.
    A run stores only the name of the class, and does not need the class once it is trained.
    """

    family: ClassVar[str] = "sigmoid"
    """The built-in loss whose negative sampler and preset this loss uses: sigmoid or softmax."""
    options: ClassVar[tuple[str, ...]] = ()
    """Built-in settings that the constructor takes. Make other values class attributes."""
    name: ClassVar[str]
    """The value of the setting `loss`. It is the class name for a user's loss."""

    def __init_subclass__(cls) -> None:
        is_built_in = cls.__module__ == __name__
        cls.name = cls.family if is_built_in else cls.__name__
        if cls.family not in _BUILT_IN_NAMES:
            raise InputError(f"{cls.name}.family must be sigmoid or softmax, not {cls.family!r}")
        if not is_built_in and cls.name.lower() in _BUILT_IN_NAMES:
            raise InputError(f"{cls.name} has the name of a built-in loss; rename the class")
        check_options(cls.name, cls.options)
        _LOSS_CLASSES[cls.name.lower()] = cls

    def forward(
        self, positive: Tensor, negative: Tensor, mask: Tensor
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Return the loss of each example, with shape (batch_size,).

        One tensor is weighted by `pos_weight`. Of a pair, the first is weighted by `pos_weight`
        and the second by `neg_weight`.

        Args:
            positive: The scores of the true triples, shape (batch_size,). Higher is more plausible.
            negative: Shape (batch_size, num_negatives). In the softmax family, each score includes
                the logarithm of its importance weight.
            mask: Like `negative`. False marks a true answer, which must not count as a negative.
        """
        raise InputError(f"{self.name} must define forward(self, positive, negative, mask)")

    def compute_loss_and_gradients(
        self, positive: Tensor, negative: Tensor, batch: Batch, full_batch: Batch
    ) -> LossAndGradients:
        """Return the contribution of `batch` to the loss of `full_batch`, from detached scores."""
        if self.family == "softmax":
            log_weights, pool_index = _pad_log_weights(batch, negative)
            negative = negative + log_weights[pool_index]
        scores = positive.requires_grad_(), negative.requires_grad_()
        result = self(*scores, batch.mask)
        terms = result if isinstance(result, tuple | list) else [result]
        shapes = [tuple(term.shape) if torch.is_tensor(term) else term for term in terms]
        if shapes not in ([positive.shape], [positive.shape] * 2):
            raise InputError(
                f"{self.name}.forward must return one or two tensors of shape "
                f"({len(positive)},), with a loss for each example, not {shapes}"
            )
        loss = (terms[0] * normalize_positive_weights(batch, full_batch)).sum()
        if len(terms) == 2:
            loss += (terms[1] * _normalize_weights(batch.neg_weight, full_batch.neg_weight)).sum()
        if not loss.requires_grad:
            raise InputError(f"the result of {self.name}.forward has no gradient for the scores")
        grad_positive, grad_negative = torch.autograd.grad(loss, scores, materialize_grads=True)
        return loss.detach(), grad_positive, grad_negative.masked_fill(~batch.mask, 0)


class SigmoidLoss(Loss):
    """`sigmoid_loss` on the fused kernels."""

    options = ("temperature",)

    def __init__(self, temperature: float) -> None:
        super().__init__()
        self.temperature = temperature

    def compute_loss_and_gradients(
        self, positive: Tensor, negative: Tensor, batch: Batch, full_batch: Batch
    ) -> LossAndGradients:
        _check_shapes(positive, negative, batch)
        pos_weights = normalize_positive_weights(batch, full_batch).to(positive.dtype)
        neg_weights = _normalize_weights(batch.neg_weight, full_batch.neg_weight).to(positive.dtype)
        return get_backend(positive).compute_sigmoid_loss(
            positive, negative, batch.mask, pos_weights / 2, neg_weights / 2, self.temperature
        )


class SoftmaxLoss(Loss):
    """`softmax_loss` on the fused kernels."""

    family = "softmax"

    def compute_loss_and_gradients(
        self, positive: Tensor, negative: Tensor, batch: Batch, full_batch: Batch
    ) -> LossAndGradients:
        _check_shapes(positive, negative, batch)
        weights = normalize_positive_weights(batch, full_batch).to(positive.dtype)
        return get_backend(positive).compute_softmax_loss(
            positive, negative, batch.mask, weights, *_pad_log_weights(batch, negative)
        )


def get_loss_class(loss: object) -> type[Loss]:
    """Return the class for a subclass of `Loss`, or for its name in any letter case."""
    if isinstance(loss, type) and issubclass(loss, Loss) and loss is not Loss:
        _LOSS_CLASSES[loss.name.lower()] = loss  # Training looks the class up by its name.
        return loss
    if not isinstance(loss, str):
        raise InputError(f"`loss` takes a name or a subclass of dglke_sub.Loss, not {loss!r}")
    if loss.lower() not in _LOSS_CLASSES:
        names = ", ".join(loss_class.name for loss_class in _LOSS_CLASSES.values())
        raise InputError(
            f"unknown loss {loss!r}; choose from {names}, or import the file that defines it "
            "(a plugin, on the command line)"
        )
    return _LOSS_CLASSES[loss.lower()]


def create_loss(settings: Settings) -> Loss:
    loss_class = get_loss_class(settings.loss)
    loss = loss_class(**{name: getattr(settings, name) for name in loss_class.options})
    if any(parameter.requires_grad for parameter in loss.parameters()):
        raise InputError(f"{loss.name} has trainable parameters; move them to the model")
    return loss


def compute_relation_loss(
    scores: Tensor, batch: Batch, full_batch: Batch, weight: float
) -> tuple[Tensor, Tensor]:
    """The cross-entropy of each example's relation times `weight`, and the scores' gradient."""
    targets, pool_index = batch.relations[:, None], torch.zeros_like(batch.relations)
    mask = torch.ones_like(scores, dtype=torch.bool).scatter_(1, targets, False)
    weights = weight * normalize_positive_weights(batch, full_batch).to(scores.dtype)
    positive, log_weights = scores.gather(1, targets)[:, 0], torch.zeros_like(scores[:1])
    loss, grad_positive, gradient = get_backend(scores).compute_softmax_loss(
        positive, scores, mask, weights, log_weights, pool_index
    )
    return loss, gradient.scatter_(1, targets, grad_positive[:, None])


class _FusedLoss(Function):
    @staticmethod
    def forward(ctx: Any, loss: Loss, batch: Batch, positive: Tensor, negative: Tensor) -> Tensor:
        # float16 overflows in the softmax, and bfloat16 loses the gradient's small terms.
        dtype = torch.promote_types(positive.dtype, torch.float32)
        scores = positive.detach().to(dtype), negative.detach().to(dtype)
        with torch.autocast(positive.device.type, enabled=False):
            value, *ctx.gradients = loss.compute_loss_and_gradients(*scores, batch, batch)
        return value

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(grad_output * gradient for gradient in ctx.gradients)


def sigmoid_loss(
    positive: Tensor, negative: Tensor, batch: Batch, temperature: float = 1.0
) -> Tensor:
    """(sum A softplus(-s) / sum A + sum B sum_j p_j softplus(s_j) / sum B) / 2.

    A and B are the batch's weights. p is the softmax of `temperature` times the scores of the
    unmasked negatives, and takes no gradient; a temperature of 0 weights them uniformly.
    """
    return _FusedLoss.apply(SigmoidLoss(temperature), batch, positive, negative)


def softmax_loss(positive: Tensor, negative: Tensor, batch: Batch) -> Tensor:
    """sum A log(1 + sum_j c_j exp(s_j - s)) / sum A, over the unmasked negatives.

    c is the importance weight of a sampled negative, and otherwise 1.
    """
    return _FusedLoss.apply(SoftmaxLoss(), batch, positive, negative)
