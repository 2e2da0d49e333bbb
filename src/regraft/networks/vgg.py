"""The VGG family of Simonyan and Zisserman (arXiv 1409.1556), from the paper's Table 1."""

from collections.abc import Callable, Iterator

from torch import Tensor, nn

from regraft.recipe.schema import Vgg

_WIDTHS = (64, 128, 256, 512, 512)

# The kernel sizes of each stage's convolutions. A max pool ends every stage.
CONFIGURATIONS = {
    "vgg-a": ("3", "3", "33", "33", "33"),
    "vgg-a-lrn": ("3", "3", "33", "33", "33"),
    "vgg-b": ("33", "33", "33", "33", "33"),
    "vgg-c": ("33", "33", "331", "331", "331"),
    "vgg-d": ("33", "33", "333", "333", "333"),
    "vgg-e": ("33", "33", "3333", "3333", "3333"),
}
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": lambda: nn.ReLU(inplace=True),
    "leaky_relu": lambda: nn.LeakyReLU(0.2, inplace=True),
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}


class VggNetwork(nn.Module):
    """Everything below the last linear layer, with torchvision's layer names and timm's methods."""

    def __init__(self, name: str, options: Vgg, channels: int = 3) -> None:
        super().__init__()
        self.features = nn.Sequential(*_convolutions(name, options, channels))
        self.pooled_size = (7, 7) if options.top == "classic" else (1, 1)
        self.classifier = nn.Sequential()
        if options.top == "classic":
            for inputs in (_WIDTHS[-1] * 7 * 7, 4096):
                activation = _ACTIVATIONS[options.activation]()
                self.classifier.extend([nn.Linear(inputs, 4096), activation, nn.Dropout(0.5)])

    def forward_features(self, images: Tensor) -> Tensor:
        feature_map: Tensor = self.features(images)
        return feature_map

    def forward_head(self, feature_map: Tensor, pre_logits: bool = True) -> Tensor:
        features: Tensor = self.classifier(_pooled(feature_map, self.pooled_size).flatten(1))
        return features

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))


def enlarge_small_map(top: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """A hook before the top of timm's VGG, which would do the same in a way that MPS refuses."""
    (found,) = inputs
    size = max(found.shape[2], 7), max(found.shape[3], 7)
    return found if size == found.shape[2:] else _pooled(found, size)


def _pooled(found: Tensor, size: tuple[int, int]) -> Tensor:
    """MPS can pool only by a whole factor."""
    if found.is_cpu or found.is_cuda or not (found.shape[2] % size[0] or found.shape[3] % size[1]):
        return nn.functional.adaptive_avg_pool2d(found, size)
    return nn.functional.adaptive_avg_pool2d(found.cpu(), size).to(found.device)


def _convolutions(name: str, options: Vgg, channels: int) -> Iterator[nn.Module]:
    for width, kernels in zip(_WIDTHS, CONFIGURATIONS[name], strict=True):
        for kernel in map(int, kernels):
            yield nn.Conv2d(channels, width, kernel, padding=kernel // 2)
            if options.batch_norm:
                yield nn.BatchNorm2d(width)
            yield _ACTIVATIONS[options.activation]()
            channels = width

        if name.endswith("lrn") and width == _WIDTHS[0]:
            # AlexNet's constants. torch divides alpha by the size, and that paper does not.
            yield nn.LocalResponseNorm(size=5, alpha=5e-4, beta=0.75, k=2.0)
        yield nn.MaxPool2d(2)
