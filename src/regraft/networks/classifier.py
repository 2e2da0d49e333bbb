"""Classifier: the whole model, as an ordinary `nn.Module`."""

import torch
from torch import Tensor, nn

from regraft.inference.decisions import Calibration
from regraft.inference.spec import FORMAT_VERSION, ModelSpec
from regraft.networks.backbone import Backbone
from regraft.networks.head import Head, PatchHead


class Classifier(nn.Module):
    """From pixels of 0 to 255, of any type and shape (images, channels, height, width), to logits.

    Normalisation and calibration are inside. `spec.framing` brings a
    picture to the right size, and `spec.task` turns logits into probabilities and predictions.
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
        for name, values in (("mean", spec.mean), ("std", spec.std)):
            self.register_buffer(
                name, 255 * torch.tensor(values).view(1, -1, 1, 1), persistent=False
            )
        self.eval()

    @property
    def readable_taps(self) -> tuple[int, ...]:
        """The taps that the head reads or, if it reads none, those that a probe may choose to."""
        return self.spec.architecture.taps or self.backbone.default_taps

    def calibrate(self, calibration: Calibration) -> None:
        self.head.rescale(calibration.temperature, calibration.shift)
        self.spec = self.spec.model_copy(
            update={"task": calibration.task, "format": FORMAT_VERSION}
        )

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(pixels))
        return logits

    def features(
        self, pixels: Tensor, taps: tuple[int, ...] | None = None, through: Backbone | None = None
    ) -> Tensor:
        """What the head reads, of shape (images, width); or the same for other `taps`.

        `through` is a faster copy of the backbone to use.
        """
        taps = self.spec.architecture.taps if taps is None else taps
        return torch.cat((through or self.backbone)(self.normalise(pixels), taps), dim=1)

    def feature_map(self, pixels: Tensor) -> Tensor:
        """The backbone's last feature map, of shape (images, channels, rows, columns)."""
        return self.backbone.feature_map(self.normalise(pixels))

    def normalise(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std
