"""Fonts that can write the user's class names, in whatever script."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

_DEFAULT = "DejaVu Sans"  # ships with matplotlib


class FontSet:
    """The installed fonts that, between them, cover the most of some texts."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.families = [_DEFAULT]
        default = FT2Font(font_manager.findfont(_DEFAULT))
        self._missing = {c for text in texts for c in text if not default.get_char_index(ord(c))}
        for path in _installed() if self._missing else ():
            with suppress(OSError, RuntimeError):
                font = FT2Font(path)
                if covered := {c for c in self._missing if font.get_char_index(ord(c))}:
                    font_manager.fontManager.addfont(path)
                    self.families.append(font.family_name)
                    self._missing -= covered
            if not self._missing:
                break

    def __call__(self, text: str, most: int = 28) -> str:
        """Shortened, and with code points for what no font has: empty boxes all look alike."""
        text = text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"
        return "".join(ascii(c)[1:-1] if c in self._missing else c for c in text)


@cache
def _installed() -> list[str]:
    """Plain sans-serif fonts first. matplotlib's own list lacks those installed lately."""
    paths = [path for path in font_manager.findSystemFonts() if "emoji" not in path.lower()]
    return sorted(
        paths,
        key=lambda p: ("sans" not in p.lower(), "bold" in p.lower(), "regular" not in p.lower(), p),
    )
