"""The model that a run begins with: published weights, an earlier run's, or none."""

from pathlib import Path

import torch
from torch import nn

from regraft.data.listing import Classes
from regraft.errors import InputError
from regraft.inference.spec import METADATA_KEY, Architecture, ModelSpec
from regraft.networks.backbone import Backbone, build_backbone
from regraft.networks.classifier import Classifier
from regraft.networks.custom import headless
from regraft.networks.layers import ALL, find_layers
from regraft.networks.modelfile import load_classifier, read_metadata
from regraft.networks.transfer import inherit, load_matching
from regraft.networks.weights import read_weights
from regraft.networks.zoo import CUSTOM, look_up, published_weights
from regraft.recipe.schema import Recipe, Train
from regraft.scoring.task import Task
from regraft.training.stages import Start


def starting_backbone(recipe: Recipe, module: nn.Module | None) -> Backbone:
    """Build the network of a planned recipe, downloading its weights if need be."""
    torch.manual_seed(recipe.seed)
    entry, framing = look_up(str(recipe.model.name)), recipe.input.framing
    if entry.name == CUSTOM:
        if module is None:
            raise InputError("This run is on your own nn.Module. Pass it to regraft.fit as model=.")
        backbone = Backbone(headless(module, framing), CUSTOM, framing)
    else:
        is_published = recipe.model.pretrained and not recipe.start_from
        weights = published_weights(entry) if is_published else None
        backbone = build_backbone(_architecture(recipe), framing, weights)

    if not recipe.model.pretrained and recipe.model.init == "kaiming":
        backbone.apply(_kaiming)
    backbone.widths(())  # refuses a size that is too small, before any image is read
    return backbone


def starting_model(
    recipe: Recipe, backbone: Backbone, classes: Classes, task: Task, weights: Path | None
) -> Start:
    """Put a head on the backbone, and load the `weights` of `--from` if there are any."""
    if recipe.head.one_logit and (len(classes) != 2 or task.multi_label):
        raise InputError(
            f"A one-logit head is for two exclusive classes, and the data has {len(classes)}. "
            "Add --set head.one_logit=false."
        )
    spec = ModelSpec(
        classes=classes.names,
        class_keys=classes.keys,
        task=task,
        framing=recipe.input.framing,
        mean=recipe.input.mean or (),
        std=recipe.input.std or (),
        architecture=_architecture(recipe),
    )
    torch.manual_seed(recipe.seed)
    classifier = Classifier(spec, backbone)
    for stage in recipe.stages:
        if isinstance(stage, Train):
            _check_trainable(classifier, stage)

    if weights is None:
        return Start(classifier)
    if is_model_file(weights):
        return Start(*inherit(load_classifier(weights, backbone.net), classifier))
    classifier.spec = spec.with_architecture(tuned=True)  # for all we know, on these very images
    first = recipe.stages[0]
    trains_all = isinstance(first, Train) and ALL in first.layers
    return Start(
        classifier, load_matching(classifier, read_weights(weights), weights.name, trains_all)
    )


def _check_trainable(classifier: Classifier, stage: Train) -> None:
    layers = find_layers(classifier, (*stage.layers, *stage.rates))
    normalises = any(isinstance(m, nn.BatchNorm2d) for layer in layers for m in layer.modules())
    if stage.batch_size == 1 and normalises and stage.batch_norm == "update":
        raise InputError("Batch norm cannot train on one image at a time. Raise train.batch_size.")


def is_model_file(path: Path) -> bool:
    return path.suffix == ".safetensors" and METADATA_KEY in read_metadata(path)


def _architecture(recipe: Recipe) -> Architecture:
    entry = look_up(str(recipe.model.name))
    return Architecture(
        name=entry.architecture, options=entry.options, vgg=recipe.model.vgg, head=recipe.head
    )


def _kaiming(layer: nn.Module) -> None:
    if isinstance(layer, nn.Conv2d | nn.Linear):
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
