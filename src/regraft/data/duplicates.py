"""Which rows show the same picture, or must stay together for another reason."""

import numpy as np
from numpy.typing import NDArray

from regraft.data.scan import Scan


def find_groups(scan: Scan) -> NDArray[np.intp]:
    """Number the rows so that copies of one picture share a number."""
    return np.unique(scan.digests, return_inverse=True)[1]
