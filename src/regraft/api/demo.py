"""`demo`: the main job, on a sample of Fashion-MNIST that ships with the package."""

from pathlib import Path

from regraft import options
from regraft.api.fit import fit
from regraft.options import documented
from regraft.runs.run import Run

SAMPLE = Path(__file__).parents[1] / "samples" / "fashion-demo"


@documented
def demo(*, out: options.Out = None, progress: bool = True) -> Run:
    """Train on a built-in sample of Fashion-MNIST: 1,500 images, and 500 more to score on."""
    names = SAMPLE / "class-names.txt"
    return fit(SAMPLE, out=out, recipe="probe", size=84, class_names=names, progress=progress)
