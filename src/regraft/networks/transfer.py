"""Starting from the weights of an earlier run, or from a user's state dict."""

from collections import Counter

import torch
from torch import Tensor

from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.networks.backbone import Backbone, network_size
from regraft.networks.classifier import Classifier

# The layers under a VGG's last, as torchvision and timm name them.
VGG_TOP = {"classifier.0.": "pre_logits.fc1.", "classifier.3.": "pre_logits.fc2."}


def inherit(parent: Classifier, child: Classifier) -> tuple[Classifier, bool]:
    """Give `child` the parent's backbone and, if it has the same form, its head.

    The child's first classes are the parent's. Returns the child, and whether its head is whole.
    """
    old, new = parent.spec, child.spec
    if old.architecture.name != new.architecture.name or old.task.kind != new.task.kind:
        raise InputError(
            f"--from is a {old.task.kind} {old.architecture.name}, and cannot start a "
            f"{new.task.kind} {new.architecture.name}."
        )
    if old.framing.shape != new.framing.shape and hasattr(parent.backbone.net, "set_input_size"):
        parent.backbone.net.set_input_size(
            img_size=network_size(new.architecture.name, new.framing)
        )
    try:
        child.backbone.load_state_dict(parent.backbone.state_dict())
    except RuntimeError:
        raise InputError(
            "--from has another network or number of channels than this run."
        ) from None

    shapes = [(s.architecture.head.hidden, s.architecture.head.one_logit) for s in (old, new)]
    spec = new.with_architecture(tuned=old.architecture.tuned)
    if shapes[0] != shapes[1]:
        return Classifier(spec, child.backbone), False

    child = Classifier(spec.with_architecture(taps=old.architecture.taps), child.backbone)
    state = parent.head.state_dict()
    for name in ("last.weight", "last.bias"):  # a new class starts as the mean of the old ones
        added = state[name].mean(0, keepdim=True).repeat_interleave(new.outputs - old.outputs, 0)
        state[name] = torch.cat([state[name], added])
    child.head.load_state_dict(state)
    return child, new.outputs == old.outputs


def load_matching(
    classifier: Classifier, weights: dict[str, Tensor], source: str, gaps_allowed: bool
) -> bool:
    """Load what matches by name and shape, and say so. Returns whether the head matched."""
    wanted = classifier.backbone.net.state_dict()
    offered = _renamed(weights, classifier.backbone)
    matched = {k: v for k, v in offered.items() if k in wanted and v.shape == wanted[k].shape}
    missing = [k for k in wanted if k not in matched and not k.endswith("num_batches_tracked")]
    if len(matched) <= len(missing) or (missing and not gaps_allowed):  # they would stay random
        raise InputError(
            f"Only {len(matched)} of the {len(wanted)} tensors of {classifier.backbone.name} are "
            f"in {source} (missing: {_some(missing)}). Name the network that it is for with "
            "--model."
        )
    classifier.backbone.net.load_state_dict(matched, strict=False)

    unused = {k: v for k, v in offered.items() if k not in matched}
    head = list(classifier.head.parameters())
    head_matches = [v.shape for v in unused.values()] == [parameter.shape for parameter in head]
    text = f"{source}: {len(matched)} of the backbone's {len(wanted)} tensors matched."
    if missing:
        text += f" Missing, so they start at random: {_some(missing)}."
    if head_matches:
        with torch.no_grad():
            for parameter, value in zip(head, unused.values(), strict=True):
                parameter.copy_(value)
        text += f" Unless a probe replaces it, the head is its {_some(list(unused))}"
        text += ", taken as classes in sorted order."
    elif unused:
        text += f" Not used: {_some(list(unused))}."
    emit(Note(text))
    return head_matches


def _renamed(weights: dict[str, Tensor], backbone: Backbone) -> dict[str, Tensor]:
    """Drop the prefix that wrappers add (`module.`, `model.`), and respell torchvision's VGG."""
    wanted = backbone.net.state_dict()
    prefixes = Counter(
        name[:start]
        for name in weights
        for start in (0, *(i + 1 for i, character in enumerate(name) if character == "."))
        if name[start:] in wanted
    )
    prefix = max(prefixes, key=lambda p: prefixes[p], default="")

    renamed = {}
    for name, value in weights.items():
        name = name.removeprefix(prefix)
        for theirs, timms in VGG_TOP.items():
            like = wanted.get(name.replace(theirs, timms)) if name.startswith(theirs) else None
            if like is not None and like.numel() == value.numel():
                name, value = name.replace(theirs, timms), value.reshape(like.shape)
        renamed[name] = value
    return renamed


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
