"""The layer that gives an image's novelty. Its formulas are in `scoring/novelty.py`."""

import torch
from torch import Tensor, nn

from regraft.inference.spec import NoveltyShape
from regraft.scoring.novelty import Detector, parts_matrix, roughness


class Novelty(nn.Module):
    """A Detector as buffers.

    `final_weight` replaces its weights where only the final features are at hand, as on a chip.
    """

    final_weight: Tensor

    def __init__(self, shape: NoveltyShape) -> None:
        super().__init__()
        self.shape = shape
        width = sum(shape.widths)
        self.register_buffer("parts", torch.tensor(parts_matrix(shape.widths)), persistent=False)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(width, shape.axes))
        self.register_buffer("weights", torch.zeros(len(shape.widths)))
        self.register_buffer("most_roughness", torch.ones(()))
        self.register_buffer("final_weight", torch.zeros(()))

    @property
    def detector(self) -> Detector:
        return Detector(*(getattr(self, name) for name in Detector._fields))

    def forward(self, features: Tensor, pixels: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):  # distances are small differences
            read = novelty_features(features, self.shape)
            novelty: Tensor = self.detector.novelty(read, roughness(pixels.contiguous().float()))
        return novelty


def novelty_features(features: Tensor, shape: NoveltyShape) -> Tensor:
    """The pooled features; then, of a position head's grid, each cell's strongest channels."""
    if shape.grid is None:
        return features[:, : sum(shape.widths)]
    pooled, (cells, _) = sum(shape.widths[:-1]), shape.grid
    grid = features[:, pooled:].unflatten(1, shape.grid)[..., -(shape.widths[-1] // cells) :]
    return torch.cat([features[:, :pooled], grid.flatten(1)], dim=1)
