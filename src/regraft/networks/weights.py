"""Reading tensors from a file, without running any code that it holds."""

import pickle
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from regraft.errors import InputError
from regraft.storage import atomic_write

_CONTAINER_KEYS = ("state_dict", "model_state_dict", "model", "net", "weights")


def save_tensors(content: object, path: Path) -> None:
    """As `torch.save`, whose own error for a full disk would hide the system's."""
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:
            raise error.__context__ or error from None


def read_weights(path: Path) -> dict[str, Tensor]:
    """The state dict in a safetensors file, a `torch.save` file or a script's checkpoint."""
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        found = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} holds more than tensors, and loading it could run code. Where you trust it, "
            "save its weights alone: torch.save(model.state_dict(), 'weights.pth')."
        ) from None
    except Exception as error:  # damaged files raise many types
        raise InputError(f"{path} is damaged, or is not a file of weights ({error!r}).") from None

    for key in _CONTAINER_KEYS:
        if isinstance(found, dict) and isinstance(found.get(key), dict):
            found = found[key]
    weights = found.items() if isinstance(found, dict) else ()
    return {str(name): value for name, value in weights if isinstance(value, Tensor)}
