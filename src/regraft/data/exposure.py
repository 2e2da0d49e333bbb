"""Choosing the Levels of a data set once, and noticing the images that they do not suit."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from regraft.data.items import Item
from regraft.data.listing import Listing
from regraft.data.sampling import spaced_items
from regraft.data.scan import Scan
from regraft.errors import InputError, UnreadableImage
from regraft.events import Note, emit
from regraft.flags import setting
from regraft.images.boxes import Boxed
from regraft.images.decoding import opened
from regraft.images.levels import OVERSHOOT, Bands, Levels, ValueRange, Values, check_plain

_SAMPLES, _MOST_SIDE = 100, 256
_CLIPPED_IMAGES = 0.05  # the share of images that may go past each end of the range
_FEWEST_LEVELS, _MOST_ODD_LEVELS, _WIDEST_GAP = 32, 8, 0.33  # the last as a share of the span
_FULL_SCALES = (1, *(2**bits - 1 for bits in range(8, 17)))
_SOLID = 0.5  # real transparency leaves at least this share of pixels fully opaque or clear
_LEAST_CONTRAST = 8  # of 255 levels


@dataclass(frozen=True)
class _Sample:
    path: str
    bands: int  # without a band of real transparency
    shown: int
    values: Values | None  # a reduced copy, if it has over 8 bits
    is_array: bool


def levels_for(listing: Listing, asked: Levels) -> Levels:
    """Fill in what was not asked for, from some training images, and say so."""
    if asked.value_range and asked.bands:
        return asked
    samples = list(_samples(listing))
    bands = asked.bands or _bands_for(samples)
    return Levels(asked.value_range or _range_for(samples, Levels(bands=bands)), bands)


def note_lost_detail(scan: Scan) -> None:
    paths, records = scan.listing.paths, scan.records
    if len(rows := np.flatnonzero(records["unread_bands"]).tolist()):
        emit(
            Note(
                f"Only the first page or bands are read of images that have more: {len(rows):,}, "
                f"such as {paths[rows[0]]}. To choose others, add {setting('input.bands', [2])}."
            )
        )
    if len(rows := np.flatnonzero(records["contrast"] < _LEAST_CONTRAST).tolist()):
        advice = f" If they are not blank, set another {setting('input.value_range', [0, 100])}."
        found = f"Images that are nearly one value all over: {len(rows):,}, such as"
        emit(Note(f"{found} {paths[rows[0]]}.{advice * bool(scan.levels.value_range)}"))


def _samples(listing: Listing) -> Iterator[_Sample]:
    for row, item in spaced_items(listing, _SAMPLES).items():
        with suppress(UnreadableImage):  # the scan names it
            if sample := _sample(listing.paths[row], item):
                yield sample


def _sample(path: str, item: Item) -> _Sample | None:
    picture = item.peek()
    with opened(picture.content if isinstance(picture, Boxed) else picture) as found:
        if not (raster := found.raster):
            return None
        is_array = isinstance(picture, np.ndarray)
        # Only in a TIFF is another band, such as infrared, commonly marked as transparency.
        is_tiff = not is_array and (found.image is None or found.image.format == "TIFF")
        doubts_alpha, bands = raster.has_alpha and is_tiff, raster.bands - raster.has_alpha
        values = raster.read() if raster.is_deep or doubts_alpha else None
        if doubts_alpha and values is not None:
            bands += not _is_transparency(values[..., raster.shown])
        reduced = _without_hot_pixels(values) if raster.is_deep and values is not None else None
    return _Sample(path, bands, raster.shown, reduced, is_array)


def _is_transparency(band: Values) -> bool:
    opaque = np.iinfo(band.dtype).max if band.dtype.kind in "iu" else 1
    return bool(np.mean((band == 0) | (band == opaque)) >= _SOLID)


def _without_hot_pixels(values: Values) -> Values:
    """At evenly spaced places, the median of three pixels on a diagonal.

    So a faulty pixel, row or column counts for nothing.
    """
    step = max(-(-max(values.shape[:2]) // _MOST_SIDE), 1)
    if min(values.shape[:2]) < 3:
        return values.astype(np.float32)
    height, width = values.shape[0] - 2, values.shape[1] - 2
    a, b, c = (values[i : height + i : step, i : width + i : step] for i in range(3))
    low, high = np.minimum(a, b), np.maximum(a, b)
    return c.clip(low, high).astype(np.float32)


def _bands_for(samples: list[_Sample]) -> Bands | None:
    """Where the number of pages varies, they are not channels, and the first one is read."""
    counts = {sample.bands for sample in samples if sample.bands > sample.shown}
    grey_pages = any(sample.shown == 1 for sample in samples)
    if not counts or (grey_pages and len({sample.bands for sample in samples}) > 1):
        return None
    bands, most = (1, 2, 3)[: min(counts)], max(counts)
    example = setting("input.bands", list(range(most, 0, -1))[:3])
    emit(
        Note(
            f"The images have {most} bands or pages. The first {len(bands)} are read as colours"
            f"{', and the rest are not used' * (most > 3)}. To choose, add {example}."
        )
    )
    return bands


def _range_for(samples: list[_Sample], levels: Levels) -> ValueRange | None:
    ends = []
    for sample in samples:
        if sample.values is not None:
            with suppress(UnreadableImage):
                values = levels.chosen(sample.values, sample.shown)
                if (values := values[np.isfinite(values)]).size:
                    ends.append(_ends(np.unique(values).astype(float)))
                    _check_array(sample, values)
    if not ends:
        return None

    varied = [one for one in ends if one[2] >= _FEWEST_LEVELS]  # others cannot show what is odd
    lows, highs, _ = np.array(varied if 4 * len(varied) > len(ends) else ends, float).T
    low = float(np.quantile(lows, _CLIPPED_IMAGES, method="lower"))
    high = float(np.quantile(highs, 1 - _CLIPPED_IMAGES, method="higher"))
    if samples[0].is_array and high <= 255 * (1 + OVERSHOOT):  # plain pixels, of either scale
        return None
    if high <= low:
        return None

    # Values that fill most of a usual scale keep it, so that they look as their 8-bit copies do.
    full = next((top for top in _FULL_SCALES if high <= top), 0)
    if low >= 0 and high - low > full / 2 > 0:
        low, high = 0, full
    else:
        digits = 4 - int(np.floor(np.log10(high - low)))
        low, high = round(low, digits), round(high, digits)
    example = setting("input.value_range", [low, high])
    emit(Note(f"Values from {low:g} to {high:g} are read as black to white. To set it: {example}."))
    return low, high


def _ends(levels: Values) -> tuple[float, float, int]:
    """The lowest, the highest and their number, but for a very few that are far from the rest.

    Those are padding, "no data", or a hot spot.
    """
    while len(levels) >= _FEWEST_LEVELS:
        gaps = np.diff(levels)
        below = int(gaps.argmax()) + 1
        is_apart = gaps.max() > _WIDEST_GAP * (levels[-1] - levels[0])
        if not is_apart or min(below, len(levels) - below) > _MOST_ODD_LEVELS:
            break
        levels = levels[below:] if below <= _MOST_ODD_LEVELS else levels[:below]
    return float(levels[0]), float(levels[-1]), len(levels)


def _check_array(sample: _Sample, values: Values) -> None:
    try:
        if sample.is_array:
            check_plain(values)
    except UnreadableImage as error:
        raise InputError(f"{sample.path}: {error}.") from None
