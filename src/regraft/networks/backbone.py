"""Backbone: a network without its classifier, that gives pooled features from several depths."""

from contextlib import nullcontext
from typing import Any

import timm
import torch
from timm import models
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from regraft.errors import InputError, is_out_of_memory
from regraft.flags import option, setting
from regraft.images.framing import Framing
from regraft.inference.spec import Architecture
from regraft.networks.readout import Readout
from regraft.networks.registry import find_model, patch_size
from regraft.networks.tiles import Tiling
from regraft.networks.vgg import CONFIGURATIONS, VggNetwork, enlarge_small_map
from regraft.recipe.schema import Vgg

# Families whose `forward_intermediates` is tested to agree with their forward pass, and the stages
# worth reading, counted from the last. Where the final features are just the last stage pooled,
# that stage is left out. Transformers are in `default_taps`.
_CONVOLUTIONAL_TAPS: dict[type, tuple[int, ...]] = {
    models.ResNet: (-3, -2),
    models.ConvNeXt: (-3, -2),
    models.EfficientNet: (-3, -2, -1),
    models.MobileNetV3: (-3, -2, -1),
    models.VGG: (-3, -2, -1),
}
# Arguments of timm's factory that read files or reach the network. A model file cannot set them.
_LOADER_OPTIONS = ("pretrained", "checkpoint", "cache_dir", "num_classes", "in_chans", "img_size")
_TILES_AT_ONCE = 4


class Backbone(nn.Module):
    """`net` maps normalised images to one feature vector each."""

    readout: Readout | None
    for_chips = False  # as in its Architecture

    def __init__(
        self, net: nn.Module, name: str, framing: Framing, tile: int | None = None
    ) -> None:
        super().__init__()
        self.net: Any = net
        self.name, self.framing, self.readout = name, framing, None
        self.tiling = Tiling.of(framing, patch_size(name), tile)
        self._widths: dict[object, list[int]] = {}

    @property
    def is_transformer(self) -> bool:
        return type(self.net) is models.VisionTransformer

    @property
    def default_taps(self) -> tuple[int, ...]:
        """The earlier depths that a probe may read; none for a family that is not known here."""
        if self.is_transformer:
            depth = len(self.net.blocks)
            return tuple(sorted({max(depth * quarter // 4, 1) - 1 for quarter in (1, 2, 3, 4)}))
        return _CONVOLUTIONAL_TAPS.get(type(self.net), ())

    def forward(self, images: Tensor, taps: tuple[int, ...] = ()) -> list[Tensor]:
        """The final features, the mean and spread at each tap, and then the readout's.

        Each is fp32, of shape (images, width). A readout of patches follows only the mean and
        spread of its own map.
        """
        if not taps:
            return [self.net(self.tiling.cut(images)[:: self.tiling.count]).float()]
        return self.pool(*self.maps(images, taps))

    def maps(self, images: Tensor, taps: tuple[int, ...]) -> tuple[Tensor, list[Tensor]]:
        """What `pool` reads: the last map and the tapped ones; for a transformer, tokens."""
        images = self.tiling.cut(images)
        if not taps:
            return self.net.forward_features(images), []
        if not self.is_transformer:
            return self.net.forward_intermediates(images, list(taps))
        if self.tiling.count == 1 or torch.compiler.is_exporting():
            return self._tokens(images, taps)

        parts = [self._tokens(tiles, taps) for tiles in images.split(_TILES_AT_ONCE)]
        finals, tapped = zip(*parts, strict=True)
        return torch.cat(finals), [torch.cat(found) for found in zip(*tapped, strict=True)]

    def _tokens(self, images: Tensor, taps: tuple[int, ...]) -> tuple[Tensor, list[Tensor]]:
        final, tapped = self.net.forward_intermediates(
            images, list(taps), return_prefix_tokens=True, norm=True, output_fmt="NLC"
        )
        return final, [t if isinstance(t, Tensor) else torch.cat(t[::-1], dim=1) for t in tapped]

    def pool(self, final: Tensor, tapped: list[Tensor]) -> list[Tensor]:
        if self.readout and self.readout.shape.patches and tapped:
            found = self.readout_map(tapped)
            return [*self.mean_and_spread(found), self.readout(found)]
        parts = self.averages(final, tapped)
        if self.readout and tapped:
            parts.append(self.readout(self.readout_map(tapped)))
        return parts

    def averages(self, final: Tensor, tapped: list[Tensor]) -> list[Tensor]:
        """The final features, and the mean and spread at each tap."""
        parts = [self.net.forward_head(final, pre_logits=True).float()]
        for found in tapped:
            if self.is_transformer:
                parts += self.mean_and_spread(found[:, self.net.num_prefix_tokens :], (1,))
            else:
                parts += self.mean_and_spread(found)
        return parts

    def mean_and_spread(self, values: Tensor, places: tuple[int, ...] = (2, 3)) -> list[Tensor]:
        """How much a channel varies over the image tells of texture, which its mean does not.

        The spread is the standard deviation or, for chips, half the mean absolute deviation.
        """
        mean = values.mean(places, keepdim=True, dtype=torch.float32)
        if self.for_chips:
            return [mean.flatten(1), (values - mean).relu().mean(places)]
        variance = (values - mean).square().mean(places)
        return [mean.flatten(1), (variance + 1e-6).sqrt()]

    def readout_map(self, tapped: list[Tensor], of_patches: bool | None = None) -> Tensor:
        """The tapped maps that a readout reads, as one of shape (images, channels, rows, columns).

        In a convolutional network, position is clearest in the first, and patches need context.
        """
        if self.is_transformer:
            tokens = torch.cat(tapped, dim=2)[:, self.net.num_prefix_tokens :]
            return self.tiling.joined(tokens.mT.unflatten(2, self.net.patch_embed.grid_size))
        if of_patches is None:
            of_patches = bool(self.readout and self.readout.shape.patches)
        fine, coarse = tapped[:2]
        if not of_patches:
            return fine
        if fine.shape[2:] != coarse.shape[2:]:
            is_rounded_up = (
                2 * coarse.shape[2] >= fine.shape[2] and 2 * coarse.shape[3] >= fine.shape[3]
            )
            fine = nn.functional.avg_pool2d(
                fine, 2, ceil_mode=is_rounded_up, count_include_pad=False
            )
        return torch.cat([fine, coarse], dim=1)

    def feature_map(self, images: Tensor) -> Tensor:
        """The last feature map, of shape (images, channels, rows, columns)."""
        images = self.tiling.cut(images)
        if self.is_transformer:
            (found,) = self.net.forward_intermediates(images, 1, norm=True, intermediates_only=True)
        else:
            found = self.net.forward_features(images)
            if getattr(self.net, "output_fmt", None) == "NHWC":
                found = found.permute(0, 3, 1, 2)
        return self.tiling.joined(found)

    def widths(self, taps: tuple[int, ...]) -> list[int]:
        """The width of each part of the features. Refuses a size that the network cannot take."""
        key = taps, self.readout and self.readout.shape
        if key not in self._widths:
            self._widths[key] = [part.shape[1] for part in self.dry_run(taps)]
        return list(self._widths[key])

    def dry_run(self, taps: tuple[int, ...] = ()) -> list[Tensor]:
        """The features of one blank image, in evaluation mode."""
        height, width, channels = self.framing.shape
        device = next(self.parameters(), torch.empty(0)).device
        try:
            with torch.no_grad():
                parts: list[Tensor] = self.eval()(
                    torch.zeros(1, channels, height, width, device=device), taps
                )
        except (RuntimeError, AssertionError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            raise InputError(
                f"{self.name} cannot take images of {height} × {width} ({error}). Try another "
                f"{option('size')}."
            ) from error

        if parts[0].ndim != 2:
            raise InputError(
                "The model must give one vector per image, but gives shape "
                f"{tuple(parts[0].shape[1:])}. End it with pooling and nn.Flatten()."
            )
        return parts


class SkipInit(TorchFunctionMode):
    """Builds layers with zeros for random weights. Drawing them is most of the time of building."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_", "erfinv_"):
            return (args[0] if args else kwargs["tensor"]).detach().zero_()
        return func(*args, **(kwargs or {}))


def build_backbone(
    architecture: Architecture,
    framing: Framing,
    weights: dict[str, Tensor] | None = None,
    outputs: int = 0,
) -> Backbone:
    """timm adapts published `weights` to the size and channels; without them they are random."""
    name = architecture.name
    if name in CONFIGURATIONS:
        net = VggNetwork(name, architecture.vgg or Vgg(), framing.channels)
        _shorten(net, name, architecture.depth)
        return Backbone(net, name, framing)

    if not timm.is_model(name) or ":" in name:
        raise InputError(f'The installed timm has no model "{name}". A newer one may have it.')
    options = {k: v for k, v in architecture.options.items() if not k.startswith(_LOADER_OPTIONS)}
    if find_model(name).fixed_size:
        options["img_size"] = Tiling.of(framing, patch_size(name), architecture.tile).size
    if weights is not None:
        options.update(
            pretrained=True, pretrained_cfg_overlay={"state_dict": weights, "custom_load": False}
        )

    try:
        with nullcontext() if weights is None else SkipInit():
            built = timm.create_model(
                name, num_classes=outputs, in_chans=framing.channels, **options
            )
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot build {name} for {framing.height} × {framing.width}: {error}"
        ) from error
    layers = (m for m in built.modules() if isinstance(m, nn.Conv2d | nn.Linear))
    if weights is not None and not all(layer.weight.any() for layer in layers):
        raise InputError(
            f"The weights given for {name} leave some of its layers empty. Are they another "
            "network's?"
        )
    _shorten(built, name, architecture.depth)
    if isinstance(built, models.VGG):
        built.pre_logits.register_forward_pre_hook(enlarge_small_map)
    backbone = Backbone(built, name, framing, architecture.tile)
    backbone.readout = Readout(architecture.readout) if architecture.readout else None
    backbone.for_chips = architecture.for_chips
    return backbone


def _shorten(net: Any, name: str, depth: int | None) -> None:
    if depth is None:
        return
    if type(net) is models.VisionTransformer and depth <= len(net.blocks):
        net.prune_intermediate_layers([depth - 1], prune_head=False)
    elif type(net) is models.ResNet and 2 <= depth <= 4:
        net.prune_intermediate_layers([depth], prune_head=False)  # its stem is number 0
        net.reset_classifier(0, "avg")  # pruning may have taken the pooling away
    elif type(net) is models.EfficientNet and 2 <= depth < len(net.stage_ends):
        net.prune_intermediate_layers([depth], prune_head=False)  # numbered as a ResNet's
        net.reset_classifier(0, "avg")
        net.stage_ends = net.stage_ends[: depth + 1]  # from which the taps are counted
    else:
        raise InputError(
            f"{name} cannot be cut to {setting('model.depth', depth)}. That is for the blocks of a "
            "plain transformer, or the stages (2 to 4) of a ResNet or EfficientNet."
        )
