"""Finding a backbone by name: what input it expects, and where its weights are."""

import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models._hub import load_model_config_from_path, load_state_dict_from_path
from torch import Tensor

from regraft import clock
from regraft.errors import InputError, did_you_mean
from regraft.events import Note, emit
from regraft.flags import option
from regraft.images.framing import Fit, Interpolation
from regraft.networks.vgg import CONFIGURATIONS
from regraft.networks.weights import read_weights

CUSTOM = "custom"  # the name of a module that the user passes in
# Seconds. Users of a mirror set a timeout of decades, and the HTTP client overflows at 25 days.
_LONGEST_WAIT = 86_400


@dataclass(frozen=True)
class ModelEntry:
    """A backbone as its publisher describes it. The defaults suit one with no publisher."""

    name: str  # what a recipe calls it: a name with its full tag, or a folder
    architecture: str
    size: tuple[int, int] = (224, 224)
    fixed_size: bool = False
    fit: Fit = "crop"
    crop_fraction: float = 0.875
    interpolation: Interpolation = "bilinear"
    mean: tuple[float, ...] = IMAGENET_DEFAULT_MEAN
    std: tuple[float, ...] = IMAGENET_DEFAULT_STD
    outputs: int = 0
    licence: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    repository: str | None = None
    folder: Path | None = None

    @property
    def takes_any_size(self) -> bool:
        return self.name != CUSTOM and (not self.fixed_size or bool(patch_size(self.architecture)))

    @property
    def has_weights(self) -> bool:
        return bool(self.repository or self.folder)


def find_model(name: str) -> ModelEntry:
    """Describe a backbone without touching the network."""
    if name in CONFIGURATIONS or name == CUSTOM:
        return ModelEntry(name, name)

    if Path(name, "config.json").is_file():
        try:
            config, architecture, options = load_model_config_from_path(name)
        except (ValueError, KeyError) as error:
            raise InputError(f"{name}/config.json is not one that timm saved: {error}.") from None
        folder = Path(name).resolve()
        return _entry(str(folder), architecture, config, options=options, folder=folder)

    plain = name.removeprefix("timm/").lower()
    if not timm.is_model(plain) or ("." in plain and plain not in _tagged_names()):
        hint = did_you_mean(plain, [*_tagged_names(), *timm.list_models(), *CONFIGURATIONS])
        raise InputError(
            f'There is no model "{name}"{hint}. Give a timm name, or a folder with the config.json '
            "and weights of a timm model. `regraft models` lists good ones."
        )

    published = timm.models.get_pretrained_cfg(plain)
    config = published.to_dict() if published else {}
    full_name = plain if "." in plain or not config.get("tag") else f"{plain}.{config['tag']}"
    on_hub = config.get("hf_hub_id") and not config.get("hf_hub_filename")
    return _entry(full_name, full_name, config, repository=config["hf_hub_id"] if on_hub else None)


def published_weights(entry: ModelEntry) -> dict[str, Tensor]:
    """Download the weights on first use; afterwards there is no network access at all."""
    if entry.folder:
        try:
            weights: dict[str, Tensor] = load_state_dict_from_path(entry.folder)
        except Exception as error:  # each file format raises its own types
            raise InputError(f"Cannot read the weights in {entry.folder}: {error}") from None
        return weights

    assert entry.repository
    cached = huggingface_hub.try_to_load_from_cache(entry.repository, "model.safetensors")
    if isinstance(cached, str):
        return read_weights(Path(cached))

    emit(Note(f"Downloading {entry.name} from Hugging Face (once; licence: {entry.licence})."))
    settings = huggingface_hub.constants  # its environment variable overrules any argument
    settings.HF_HUB_ETAG_TIMEOUT = min(settings.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    try:
        with clock.downloading():
            path = huggingface_hub.hf_hub_download(entry.repository, "model.safetensors")
        return read_weights(Path(path))
    except Exception as error:  # the hub's, its HTTP client's or the system's
        raise InputError(
            f"The weights of {entry.name} are not on this machine, and could not be downloaded "
            f"({type(error).__name__}). Connect to the internet once, or copy config.json and "
            f"model.safetensors from https://huggingface.co/{entry.repository} into a folder and "
            f"give that as {option('model')}."
        ) from error


def patch_size(architecture: str) -> int | None:
    """The patch side of a plain vision transformer, which takes any multiple of it."""
    match = re.match(r"(?:vit|deit3?)_(?!relpos|srelpos)[a-z0-9_]*?patch(\d+)_", architecture)
    return int(match[1]) if match else None


@cache
def _tagged_names() -> frozenset[str]:
    return frozenset(timm.list_models(include_tags=True))


def _entry(name: str, architecture: str, config: dict[str, Any], **source: Any) -> ModelEntry:
    return ModelEntry(
        name,
        architecture,
        size=tuple(config.get("input_size", (3, 224, 224))[1:]),
        fixed_size=bool(config.get("fixed_input_size")),
        fit="stretch" if config.get("crop_mode") == "squash" else "crop",
        crop_fraction=min(config.get("crop_pct", 0.875), 1.0),
        interpolation=config.get("interpolation", "bicubic"),
        mean=tuple(config.get("mean", IMAGENET_DEFAULT_MEAN)),
        std=tuple(config.get("std", IMAGENET_DEFAULT_STD)),
        outputs=config.get("num_classes", 0),
        licence=config.get("license"),
        **source,
    )
