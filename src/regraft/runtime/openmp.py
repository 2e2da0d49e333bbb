"""How torch's threads wait. It lasts, so it is not set in a program that only loads a model."""

import os

# By default an idle thread spins for milliseconds, on a core that another process may need.
_BRIEFLY = {"GOMP_SPINCOUNT": "300", "KMP_BLOCKTIME": "1"}  # GNU's; LLVM's and Intel's


def spin_briefly() -> None:
    """It takes effect only before torch is imported. The user's own setting stands."""
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in _BRIEFLY.items():
            os.environ.setdefault(name, value)
