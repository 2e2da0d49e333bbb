"""The loss of each image: softmax for exclusive classes, else a sigmoid for each logit."""

import torch.nn.functional as F
from torch import Tensor


def losses(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """`labels` are class indices or a boolean matrix, whose losses are averaged."""
    if _is_softmax(logits, labels):
        return F.cross_entropy(logits, labels, label_smoothing=smoothing, reduction="none")
    targets = labels.view_as(logits).float() * (1 - smoothing) + smoothing / 2
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(1)


def logit_errors(logits: Tensor, wanted: Tensor, labels: Tensor) -> Tensor:
    """Mean squared errors. What a softmax ignores, a shift of all logits, does not count."""
    errors = logits - wanted
    if _is_softmax(logits, labels):
        errors = errors - errors.mean(1, keepdim=True)
    return errors.square().mean(1)


def is_correct(logits: Tensor, labels: Tensor) -> Tensor:
    if _is_softmax(logits, labels):
        return logits.argmax(1) == labels
    return ((logits > 0) == labels.view_as(logits)).all(1)


def _is_softmax(logits: Tensor, labels: Tensor) -> bool:
    return labels.ndim == 1 and logits.shape[1] > 1
