"""Regraft: labelled images in; a fine-tuned classifier and an honest score out.

    run = regraft.fit("photos/")
    run.metrics.accuracy
    regraft.load("runs/photos-1").predict(["a.jpg", pil_image, rgb_array])

The public names are listed in `__init__.pyi`. Each is imported on first use.
"""

from importlib import import_module

import lazy_loader

_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("regraft")
    return _public(name)
