"""Reading the images of a labelling session, a part at a time, while it is in use."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from regraft.data.duplicates import row_sets
from regraft.data.listing import Classes, Listing
from regraft.data.related.relating import find_related
from regraft.data.scan import Scan, scan_rows
from regraft.errors import InputError, explaining_lack_of_memory
from regraft.events import Note, emit, job, only_notes
from regraft.labelling.knowledge import Groupings
from regraft.labelling.points import PointMaker
from regraft.labelling.session import Session
from regraft.recipe.plan import Plan
from regraft.recipe.schema import DEFAULT_MODEL, Recipe
from regraft.runs import steps
from regraft.runs.embedding import Pretrained, catalog_of, features_of
from regraft.runtime.features import Extractor
from regraft.runtime.openmp import spin_briefly
from regraft.scoring.metrics import Skipped

_FIRST_PART, _LARGEST_PART = 150, 1000
_GLANCE_SIDE, _NEARLY_ALL = 70, 0.9
_BEFORE_RELATING = 500  # images; finding related ones needs all to be scanned, which can take long


@explaining_lack_of_memory()
def read_images(session: Session, listing: Listing, recipe: Recipe, device: str | None) -> None:
    """`listing` has the session's images, in its order."""
    spin_briefly()
    parts = list(_parts(len(listing)))
    with steps.torch_loaded(listing, recipe), job("Reading", len(listing)) as advance:
        if not (recipe.model.name or recipe.input.size) and parts[1:]:
            with only_notes():
                _Reader(session, listing, _at_a_glance(recipe), device).read(parts[0])

        reader = _Reader(session, listing, recipe, device)
        relate_at = next((part for part in parts if part.start > _BEFORE_RELATING), parts[-1])
        for part in parts:
            with only_notes():
                if part == relate_at:
                    _relate(session, listing, reader.backbone.plan)
                for entry in reader.read(part):
                    emit(Note(f"{entry.path} is left out: {entry.reason}."))
            advance(len(part))


def _at_a_glance(recipe: Recipe) -> Recipe:
    """For the first groups, which then need not wait until speeds have been measured."""

    return recipe.changed(
        model=recipe.model.changed(name=DEFAULT_MODEL),
        input=recipe.input.changed(size=_GLANCE_SIDE),
        int8_features=False,
    )


class _Reader:
    """The session's points are those of the reader that last read."""

    def __init__(
        self, session: Session, listing: Listing, recipe: Recipe, device: str | None
    ) -> None:
        self._session, self._listing = session, listing
        self.backbone = Pretrained.of(listing, recipe, device)
        self._extractor: Extractor | None = None

    def read(self, part: range) -> list[Skipped]:
        framing, listing = self.backbone.plan.framing, self._listing
        records, skipped = scan_rows(listing, part, framing)
        unreadable = self._session.known.unreadable.copy()
        unreadable[part] = records["digest"] == b""
        if len(rows := np.array(part)[~unreadable[part]]):
            scan = Scan(listing.take(rows), records[rows - part.start], framing.levels)
            if self._extractor is None:
                self._extractor = _extractor(self.backbone, scan)
                self._maker = PointMaker(len(listing), self._extractor.widths)
            features = features_of(scan, self._extractor, framing).of(np.arange(len(rows)), "")
            self._session.learn(points=self._maker.add(rows, features))
        self._session.learn(unreadable=unreadable)
        return skipped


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


def _relate(session: Session, listing: Listing, plan: Plan) -> None:
    """With the labels, if nearly all are known: images of one class also look alike."""
    known = session.known
    if known.labelled.mean() > _NEARLY_ALL and not known.task.multi_label:
        listing = replace(
            listing, classes=Classes.of(known.classes), labels=known.truth.argmax(axis=1)
        )
    records, _ = scan_rows(listing, range(len(listing)), plan.framing)
    rows = np.flatnonzero(records["digest"] != b"")
    if not len(rows):
        raise InputError(f"None of the images in {listing.name} can be read.")
    by_path = np.array(sorted(rows.tolist(), key=listing.paths.__getitem__))  # frames are adjacent
    nameless = replace(listing, paths=[""] * len(listing))

    groups = np.zeros((2, len(listing)), np.intp)
    numbers = np.random.default_rng(0).permutation(len(rows))  # folds are taken from these
    for found, source, order in zip(groups, (listing, nameless), (by_path, rows), strict=True):
        scan = Scan(source.take(order), records[order], plan.framing.levels)
        related = find_related(scan, plan.data)
        found[order] = numbers[related.groups]
    copies = [rows[same].tolist() for same in row_sets(related.copies)]
    session.learn(groupings=Groupings(*groups), copies=copies)
