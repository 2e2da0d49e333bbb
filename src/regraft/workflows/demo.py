"""`demo`: the main job, on a sample of Fashion-MNIST that ships with the package."""

from pathlib import Path

from regraft.storage import PathLike
from regraft.workflows.fit import fit
from regraft.workflows.run import Run

SAMPLE = Path(__file__).parents[1] / "samples" / "fashion-demo"


def demo(*, out: PathLike | None = None, progress: bool = True) -> Run:
    """Train on 1,500 small pictures of clothes, and score on 500 more."""
    return fit(SAMPLE, out=out, size=84, class_names=SAMPLE / "class-names.txt", progress=progress)
