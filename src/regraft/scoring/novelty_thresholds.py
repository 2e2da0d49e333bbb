"""From which distance, and which roughness, an image is unknown.

Real training data has strays: a few blank frames, or a photo of something else. They must not
raise a threshold, or the model would accept everything that is as strange as they are.
"""

from statistics import NormalDist

import numpy as np

from regraft.scoring.task import Floats, Labels, Mask, Rows, class_counts

_HIGH, _LEAST_SPREAD = 0.9, 0.03  # the spread of scores is from the median to this quantile
_FEW_GROUPS = 16  # with so many, a threshold is put twice as far out as a normal tail says
_MOST_STRAYS, _STRAY_SPREADS, _STRAY_GAP = 3, 3, 1.1
_MOST_STRAY_SHARE, _MOST_FAR_IN_A_CLASS, _MOST_BLANK_IN_A_CLASS = 0.05, 0.1, 0.25
_TINY_CLASS = 3  # images; so few cannot show what is typical of their class
_LIKE_NOISE, _LEAST_ROUGHNESS_MARGIN = 0.8, 0.15


def threshold_for(scores: Floats, labels: Labels, groups: Rows, rate: float) -> float:
    """The score that new images exceed at no more than this rate on average, strays aside.

    That also holds with the classes weighted equally. Otherwise a rare class, such as a defect,
    could have every unknown image. But one tiny class does not decide for all the others.
    """
    if (tiny := in_tiny_class(labels)).mean() <= _MOST_STRAY_SHARE:
        scores, labels, groups = scores[~tiny], labels[~tiny], groups[~tiny]
    highest = float(scores[~far_strays(scores, labels, groups)].max())
    order, count, independent = np.argsort(-scores), len(scores), len(np.unique(groups))
    # A new group is as likely to fall in any of the gaps around these. So many may be above.
    gaps = rate * (independent + 1)
    if gaps < 1:  # none of so few is as rare as is asked for
        median, spread = _median_and_spread(scores)
        spreads = NormalDist().inv_cdf(1 - rate) / NormalDist().inv_cdf(_HIGH)
        caution = 1 + _FEW_GROUPS / max(independent, _FEW_GROUPS / 2)
        return max(highest, median + caution * spreads * spread)

    weightings = [np.ones(count)]
    if labels.ndim == 1:
        sizes = np.bincount(labels)
        weightings.append(count / np.count_nonzero(sizes) / sizes[labels[order]])
    allowed = (gaps - 1) * count / independent + 1 + 1e-9  # images at or above the threshold
    above = min(int(np.count_nonzero(weights.cumsum() <= allowed)) for weights in weightings)
    return min(float(scores[order[max(above, 1) - 1]]), highest)


def far_strays(scores: Floats, labels: Labels, groups: Rows) -> Mask:
    """The images of a very few groups that lie far out, and clear of all others."""
    order = np.argsort(-scores)
    _, firsts = np.unique(groups[order], return_index=True)
    tops = scores[order[np.sort(firsts)[: _MOST_STRAYS + 1]]]  # of each group, falling
    median, spread = _median_and_spread(scores)
    fence, tiny = median + _STRAY_SPREADS * spread, in_tiny_class(labels)
    for count in range(len(tops) - 1, 0, -1):
        strays = scores > max(fence, _STRAY_GAP * tops[count])
        is_clear = len(np.unique(groups[strays])) == count
        if is_clear and _are_few(strays & ~tiny, labels, _MOST_FAR_IN_A_CLASS):
            return strays
    return np.zeros(len(scores), bool)


def in_tiny_class(labels: Labels) -> Mask:
    if labels.ndim == 1:
        return np.asarray(np.bincount(labels)[labels] <= _TINY_CLASS)
    return np.asarray(labels[:, labels.sum(axis=0) <= _TINY_CLASS].any(axis=1))


def most_roughness(roughness: Floats, labels: Labels, rate: float) -> float:
    """Halfway from the roughest images to noise; or beyond, if such images are no strays."""
    like_noise = roughness > _LIKE_NOISE
    are_strays = _are_few(like_noise, labels, _MOST_BLANK_IN_A_CLASS)
    usual = roughness[~like_noise] if are_strays else roughness
    roughest = float(np.quantile(usual, 1 - rate / 2, method="lower"))
    return max((1 + roughest) / 2, roughest + _LEAST_ROUGHNESS_MARGIN)


def _median_and_spread(scores: Floats) -> tuple[float, float]:
    median, high = np.quantile(scores, [0.5, _HIGH]).tolist()
    return median, max(high - median, _LEAST_SPREAD * median)


def _are_few(chosen: Mask, labels: Labels, most_of_a_class: float) -> bool:
    """Of all images, and of each class: a class may rightly look like nothing else."""
    classes = labels.shape[1] if labels.ndim == 2 else int(labels.max()) + 1
    some, whole = class_counts(labels[chosen], classes), class_counts(labels, classes)
    is_typical = (some > most_of_a_class * whole) & ((some > 1) | (whole <= _TINY_CLASS))
    return bool(chosen.mean() <= _MOST_STRAY_SHARE and not is_typical.any())
