"""The model that a run begins with: published weights, an earlier run's, a state dict, or none."""

from collections import Counter
from pathlib import Path

import numpy as np
import torch
from timm.models import EfficientNet
from torch import Tensor, nn

from regraft.data.listing import Classes
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import option, setting
from regraft.inference.spec import Architecture, ModelSpec
from regraft.networks.backbone import Backbone, build_backbone
from regraft.networks.classifier import Classifier
from regraft.networks.custom import headless
from regraft.networks.layers import ALL
from regraft.networks.modelfile import is_model_file, load_classifier
from regraft.networks.readout import Readout, every_patch_shape, patches_shape, position_shape
from regraft.networks.registry import CUSTOM, ModelEntry, find_model, patch_size, published_weights
from regraft.networks.tiles import TILE_SIDE
from regraft.networks.weights import read_weights
from regraft.recipe.plan import Plan
from regraft.recipe.schema import Input
from regraft.recipe.targets import TARGETS
from regraft.scoring.task import Task

# The layers under a VGG's last, as torchvision and timm name them.
VGG_TOP = {"classifier.0.": "pre_logits.fc1.", "classifier.3.": "pre_logits.fc2."}


def with_backbones_input(given: Input, entry: ModelEntry) -> Input:
    """With what it leaves open as the backbone's publisher has it."""

    def per_channel(values: tuple[float, ...]) -> tuple[float, ...]:
        if len(values) == given.channels:
            return values
        return (sum(values) / len(values),) * given.channels

    return given.changed(
        size=given.size or entry.size,
        interpolation=given.interpolation or entry.interpolation,
        mean=per_channel(given.mean or entry.mean),
        std=per_channel(given.std or entry.std),
    )


def starting_backbone(plan: Plan, module: nn.Module | None) -> Backbone:
    """Build the network of a plan, downloading its weights if need be."""
    torch.manual_seed(plan.seed)
    entry, framing = find_model(plan.model.name), plan.framing
    if entry.name == CUSTOM:
        if module is None:
            raise InputError("This run is on your own nn.Module. Pass it to regraft.fit as model=.")
        backbone = Backbone(headless(module, framing), CUSTOM, framing)
    else:
        is_published = plan.model.pretrained and not plan.start_from
        weights = published_weights(entry) if is_published else None
        backbone = build_backbone(_architecture(plan), framing, weights)

    if not plan.model.pretrained and plan.model.init == "kaiming":
        backbone.apply(_kaiming)
    backbone.widths(())  # refuses a size that is too small, before any image is read
    if plan.head.kind != "pooled" and not backbone.default_taps:
        raise InputError(
            f"{setting('head.kind', plan.head.kind)} needs the inner feature maps of a plain "
            f"transformer, or of timm's ResNet, ConvNeXt, EfficientNet, MobileNet or VGG. "
            f"{backbone.name} is none of these."
        )
    return backbone


def starting_model(
    plan: Plan, backbone: Backbone, classes: Classes, task: Task, weights: Path | None
) -> Classifier:
    """Put a head on the backbone, and load the `weights` of `start_from` if there are any."""
    if plan.head.one_logit and (len(classes) != 2 or task.multi_label):
        raise InputError(
            f"A one-logit head is for two exclusive classes, and the data has {len(classes)}. "
            f"Add {setting('head.one_logit', False)}."
        )
    spec = ModelSpec(
        classes=classes.names,
        class_keys=classes.keys,
        task=task,
        framing=plan.framing,
        mean=plan.input.mean,
        std=plan.input.std,
        architecture=_architecture(plan),
    )
    if plan.head.kind != "pooled":
        spec = _with_readout(spec, backbone)
    torch.manual_seed(plan.seed)
    classifier = Classifier(spec, backbone)
    if weights is None:
        return classifier
    if is_model_file(weights):
        parent = load_classifier(weights, backbone.net)
        if plan.balance and (class_weights := parent.spec.task.class_weights):
            parent.head.rescale(1, np.log(class_weights))  # stages work on balanced logits
        return _inherit(parent, classifier)

    classifier.spec = spec.with_architecture(tuned=True)  # for all we know, on these very images
    trains_all = ALL in getattr(plan.stages[0], "layers", ())
    _load_matching(classifier, read_weights(weights), weights.name, trains_all)
    return classifier


def _architecture(plan: Plan) -> Architecture:
    entry = find_model(plan.model.name)
    is_transformer = bool(patch_size(entry.architecture))
    return Architecture(
        name=entry.architecture,
        options=entry.options,
        vgg=plan.model.vgg,
        depth=plan.model.depth,
        tile=TILE_SIDE if is_transformer and plan.head.kind == "patches" else None,
        head=plan.head,
        for_chips=TARGETS[plan.target].for_chips and not is_transformer,
    )


@torch.no_grad()
def _with_readout(spec: ModelSpec, backbone: Backbone) -> ModelSpec:
    """Give the backbone the readout that the head needs, still to be fitted."""
    taps, of_patches = backbone.default_taps, spec.architecture.head.kind == "patches"
    if of_patches:
        is_cut = spec.architecture.depth and isinstance(backbone.net, EfficientNet)
        taps = taps[-1:] if backbone.is_transformer else taps[-2:] if is_cut else taps[:2]
    height, width, channels = spec.framing.shape
    blank = torch.zeros(1, channels, height, width, device=next(backbone.parameters()).device)
    _, tapped = backbone.eval().maps(blank, taps)
    _, inputs, rows, columns = backbone.readout_map(tapped, of_patches).shape
    of_some_patches = every_patch_shape if backbone.for_chips else patches_shape
    shape = (of_some_patches if of_patches else position_shape)(
        inputs, rows, columns, len(spec.classes)
    )
    backbone.readout = Readout(shape).to(blank.device)
    return spec.with_architecture(taps=taps, readout=shape)


def _kaiming(layer: nn.Module) -> None:
    if isinstance(layer, nn.Conv2d | nn.Linear):
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)


def _inherit(parent: Classifier, child: Classifier) -> Classifier:
    """Give `child` the parent's backbone and, if it has the same form, its head.

    The child's first classes are the parent's.
    """
    old, new = parent.spec, child.spec
    if old.architecture.name != new.architecture.name or old.task.kind != new.task.kind:
        raise InputError(
            f"{option('start_from')} is a {old.task.kind} {old.architecture.name}, and "
            f"cannot start a {new.task.kind} {new.architecture.name}."
        )
    size = child.backbone.tiling.size
    if size != parent.backbone.tiling.size and hasattr(parent.backbone.net, "set_input_size"):
        parent.backbone.net.set_input_size(img_size=size)
    try:
        child.backbone.net.load_state_dict(parent.backbone.net.state_dict())
    except RuntimeError:
        raise InputError(
            f"{option('start_from')} has another network, depth or number of channels than this "
            "run."
        ) from None

    spec = new.with_architecture(tuned=old.architecture.tuned)
    is_pooled_otherwise = old.architecture.for_chips != new.architecture.for_chips
    if _form_of_head(old) != _form_of_head(new) or (is_pooled_otherwise and old.architecture.taps):
        return Classifier(spec, child.backbone)

    child.backbone.readout = parent.backbone.readout
    spec = spec.with_architecture(taps=old.architecture.taps, readout=old.architecture.readout)
    child = Classifier(spec, child.backbone)
    state = parent.head.state_dict()
    for name in ("last.weight", "last.bias"):  # a new class starts as the mean of the old ones
        added = state[name].mean(0, keepdim=True).repeat_interleave(new.outputs - old.outputs, 0)
        state[name] = torch.cat([state[name], added])
    child.head.load_state_dict(state)
    child.inherited_head = new.outputs == old.outputs
    return child


def _form_of_head(spec: ModelSpec) -> object:
    head = spec.architecture.head
    return head.kind, head.hidden, head.one_logit, head.kind != "pooled" and spec.framing.shape


def _load_matching(
    classifier: Classifier, weights: dict[str, Tensor], source: str, gaps_allowed: bool
) -> None:
    """Load what matches by name and shape, and say so."""
    wanted = classifier.backbone.net.state_dict()
    offered = _renamed(weights, classifier.backbone)
    matched = {k: v for k, v in offered.items() if k in wanted and v.shape == wanted[k].shape}
    missing = [k for k in wanted if k not in matched and not k.endswith("num_batches_tracked")]
    if len(matched) <= len(missing) or (missing and not gaps_allowed):  # they would stay random
        raise InputError(
            f"Only {len(matched)} of the {len(wanted)} tensors of {classifier.backbone.name} are "
            f"in {source} (missing: {_some(missing)}). Name the network that it is for with "
            f"{option('model')}."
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
        text += ", whose order of classes is checked on the training images."
    elif unused:
        text += f" Not used: {_some(list(unused))}."
    emit(Note(text))
    classifier.inherited_head = head_matches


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
