"""Writing an export that is one file: it is checked, turned to int8 if asked, and saved."""

from collections.abc import Callable

from regraft.exporting.exporter import Export, ExportJob
from regraft.exporting.int8 import Rounding, quantise
from regraft.exporting.parity import check_parity
from regraft.inference.predictor import Predictor
from regraft.recipe.targets import Target
from regraft.storage import atomic_write


def write_checked(
    job: ExportJob,
    target: Target,
    content: bytes,
    predictor: Callable[[bytes], Predictor],
    rounding: Callable[[], Rounding],
) -> Export:
    """`rounding` is called only for int8, as it imports a quantiser."""
    measured = None
    difference = check_parity(job.classifier, predictor(content).compute, job.samples)
    if job.int8 and job.images:
        content, measured = quantise(content, rounding(), job.images, job.samples)

    with atomic_write(job.path) as scratch:
        scratch.write_bytes(content)
    return Export(str(job.path), target, difference, len(job.samples), measured)
