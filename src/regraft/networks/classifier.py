"""Classifier: the whole model, as an ordinary `nn.Module`."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from regraft.inference.decisions import Calibration
from regraft.inference.spec import FORMAT_VERSION, ModelSpec, NoveltyShape
from regraft.networks.backbone import Backbone
from regraft.networks.head import Head, PatchHead
from regraft.networks.novelty import Novelty
from regraft.scoring.novelty import Detector


class Classifier(nn.Module):
    """From pixels of 0 to 255, of any type and shape (images, channels, height, width), to logits.

    Normalisation and calibration are inside. `spec.framing` brings a
    image to the right size, and `spec.task` turns logits into probabilities and predictions.
    """

    mean: Tensor
    std: Tensor
    inherited_head = False  # whether it began with a head that had learned all of these classes

    def __init__(self, spec: ModelSpec, backbone: Backbone) -> None:
        super().__init__()
        self.spec, self.backbone = spec, backbone
        architecture = spec.architecture
        if architecture.readout and architecture.readout.patches:
            self.head: Head = PatchHead(architecture.readout, spec.outputs, architecture.head)
        else:
            width = sum(backbone.widths(architecture.taps))
            self.head = Head(width, spec.outputs, architecture.head)
        self.novelty = Novelty(spec.novelty) if spec.novelty else None
        for name, values in (("mean", spec.mean), ("std", spec.std)):
            self.register_buffer(
                name, 255 * torch.tensor(values).view(1, -1, 1, 1), persistent=False
            )
        self.eval()

    @property
    def readable_taps(self) -> tuple[int, ...]:
        """The taps that the head reads or, if it reads none, those that a probe may choose to."""
        return self.spec.architecture.taps or self.backbone.default_taps

    @property
    def taps_in_use(self) -> tuple[int, ...]:
        """Those that the head or the novelty reads."""
        return self.spec.architecture.taps or (self.novelty.shape.taps if self.novelty else ())

    def calibrate(self, calibration: Calibration) -> None:
        self.head.rescale(calibration.temperature, calibration.shift)
        self.spec = self.spec.model_copy(
            update={"task": calibration.task, "format": FORMAT_VERSION}
        )

    def set_novelty(
        self, shape: NoveltyShape, detector: Detector, final_weight: float, rate: float
    ) -> None:
        task = replace(self.spec.task, unknown_rate=rate)
        self.spec = self.spec.model_copy(update={"task": task, "novelty": shape})
        self.novelty = Novelty(shape)
        for name, values in (detector._asdict() | {"final_weight": final_weight}).items():
            self.novelty.get_buffer(name).copy_(torch.as_tensor(values))
        self.novelty.to(self.mean.device)

    def without_novelty(self) -> Classifier:
        """The same backbone and head, which call no image unknown."""
        task = replace(self.spec.task, unknown_rate=0.0)
        spec = self.spec.model_copy(update={"task": task, "novelty": None})
        other = Classifier(spec, self.backbone)
        other.head = self.head
        return other

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(pixels))
        return logits

    def logits_and_novelty(
        self, pixels: Tensor, through: Backbone | None = None
    ) -> tuple[Tensor, Tensor]:
        """From one pass. An image is unknown if its novelty is over 1.

        A model that makes no such check gives 0. `through` is a faster copy of the backbone.
        """
        features = self.features(pixels, self.taps_in_use, through)
        logits = self.head(self.head.own_part(features))
        if self.novelty is None:
            return logits, torch.zeros_like(logits[:, 0])
        return logits, self.novelty(features, pixels)

    def features(
        self, pixels: Tensor, taps: tuple[int, ...] | None = None, through: Backbone | None = None
    ) -> Tensor:
        """What the head reads, of shape (images, width); or all that these `taps` give.

        `through` is a faster copy of the backbone to use.
        """
        if taps is None:
            return self.head.own_part(self.features(pixels, self.spec.architecture.taps, through))
        return torch.cat((through or self.backbone)(self.normalise(pixels), taps), dim=1)

    def feature_map(self, pixels: Tensor) -> Tensor:
        """The backbone's last feature map, of shape (images, channels, rows, columns)."""
        return self.backbone.feature_map(self.normalise(pixels))

    def normalise(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std
