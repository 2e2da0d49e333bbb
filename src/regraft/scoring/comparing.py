"""Two models on the same images."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regraft.scoring.metrics import Z_95, Against, Change, ClassChange, Interval
from regraft.scoring.task import Mask

Names = tuple[str, ...]  # an image's labels


def compare(
    model: str,
    paths: Sequence[str],
    truth: Sequence[Names],
    ours: Sequence[Names],
    theirs: Sequence[Names],
    groups: NDArray[Any],
    lacks: Names,
) -> Against:
    """`model` is the one that predicted `theirs`, and `lacks` some classes."""
    rows = list(zip(truth, ours, theirs, strict=True))
    right, other_right = np.array([(a == true, b == true) for true, a, b in rows]).T
    hits = Counter(name for true, a, _ in rows for name in true if name in a)
    other_hits = Counter(name for true, _, b in rows for name in true if name in b)

    return Against(
        model=model,
        accuracy=float(other_right.mean()),
        difference=float(right.mean() - other_right.mean()),
        difference_interval=paired_interval(right, other_right, groups),
        fixed=int((right & ~other_right).sum()),
        broken=int((other_right & ~right).sum()),
        per_class={
            name: ClassChange(hits[name] / images, other_hits[name] / images, images)
            for name, images in sorted(Counter(chain(*truth)).items())
        },
        lacks=lacks,
        changed=tuple(
            Change(path, *("; ".join(names) or None for names in row))
            for path, row in zip(paths, rows, strict=True)
            if row[1] != row[2]
        ),
    )


def paired_interval(right: Mask, other_right: Mask, groups: NDArray[Any]) -> Interval:
    """Agresti and Min's 95% interval, widened as far as the images of a group change together."""
    gains = right.astype(float) - other_right
    count, errors = len(gains) + 2, gains - gains.mean()
    variance = (np.abs(gains).sum() + 1 - gains.sum() ** 2 / count) / count**2
    by_group = np.bincount(np.unique(groups, return_inverse=True)[1], errors)
    inflation = len(gains) / len(by_group)  # where nothing shows how alike they are
    if errors.any() and len(by_group) > 2:
        inflation = max(np.square(by_group).sum() / np.square(errors).sum(), 1)
    centre, margin = float(gains.sum() / count), Z_95 * math.sqrt(variance * inflation)
    return max(centre - margin, -1.0), min(centre + margin, 1.0)
