"""Reading the images of a labelling session, a part at a time, while it is in use."""

from collections.abc import Iterator

import numpy as np

from regraft.data.duplicates import row_sets
from regraft.data.listing import Listing
from regraft.data.related.relating import find_related
from regraft.data.scan import Scan, scan_rows
from regraft.errors import explaining_lack_of_memory
from regraft.events import Note, emit, job, only_notes
from regraft.labelling.points import PointMaker
from regraft.labelling.session import Session
from regraft.recipe.schema import Recipe
from regraft.runs.embedding import Pretrained, catalog_of, features_of, pretrained
from regraft.runtime.features import Extractor

_FIRST_PART, _LARGEST_PART = 120, 1500
_BEFORE_RELATING = 400  # images; finding related ones needs all to be scanned, which can take long


@explaining_lack_of_memory()
def read_images(session: Session, listing: Listing, recipe: Recipe, device: str | None) -> None:
    """`listing` has the session's images, in its order."""
    with pretrained(listing, recipe, device) as backbone, job("Reading", len(listing)) as advance:
        framing, extractor, maker = backbone.plan.framing, None, None
        unreadable, are_related = session.known.unreadable.copy(), False
        for part in _parts(len(listing)):
            with only_notes():
                if not are_related and (part.start > _BEFORE_RELATING or part.stop == len(listing)):
                    _relate(session, listing, backbone)
                    are_related = True
                records, skipped = scan_rows(listing, part, framing)
                rows = np.array(part)[records["digest"] != b""]
                unreadable[np.setdiff1d(part, rows)] = True
                if len(rows):
                    scan = Scan(listing.take(rows), records[rows - part.start], framing.levels)
                    extractor = extractor or _extractor(backbone, scan)
                    maker = maker or PointMaker(len(listing), extractor.widths)
                    features = features_of(scan, extractor, framing).of(np.arange(len(rows)), "")
                    session.learn(points=maker.add(rows, features))
                session.learn(unreadable=unreadable.copy())
            for entry in skipped:
                emit(Note(f"{entry.path} is left out: {entry.reason}."))
            advance(len(part))


def _parts(images: int) -> Iterator[range]:
    start = 0
    while start < images:
        stop = min(start + min(max(start, _FIRST_PART), _LARGEST_PART), images)
        yield range(start, stop)
        start = stop


def _extractor(backbone: Pretrained, scan: Scan) -> Extractor:
    from regraft.planning.rounding import with_safe_rounding
    from regraft.training.context import Context

    context = Context.of(backbone.plan, catalog_of(scan), backbone.device)
    return with_safe_rounding(backbone.model, context).extractor(backbone.model)


def _relate(session: Session, listing: Listing, backbone: Pretrained) -> None:
    """In the order of the paths, in which neighbours may be frames of one scene."""
    framing, order = backbone.plan.framing, np.argsort(listing.paths)
    in_order = listing.take(order)
    records, skipped = scan_rows(in_order, range(len(order)), framing)
    related = find_related(
        Scan.of(in_order, [(records, skipped)], framing.levels), backbone.plan.data
    )

    rows, groups = order[records["digest"] != b""], np.zeros(len(order), np.intp)
    groups[rows] = np.random.default_rng(0).permutation(len(rows))[related.groups]
    session.learn(groups=groups, copies=[rows[same].tolist() for same in row_sets(related.copies)])
