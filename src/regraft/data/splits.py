"""From a scan to a Catalog: honour the splits that the data has, and make those that it lacks."""

from collections.abc import Set
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from regraft.data.catalog import Catalog
from regraft.data.folds import FREE, stratified_group_split
from regraft.data.lineage import Lineage, Splits
from regraft.data.listing import Classes, Listing, Split
from regraft.data.related.relating import Related
from regraft.data.related.sharing import MOST_SHARED
from regraft.data.scan import Scan
from regraft.errors import InputError, did_you_mean
from regraft.events import Note, emit
from regraft.flags import option, setting
from regraft.recipe.schema import Recipe
from regraft.scoring.metrics import Skipped
from regraft.scoring.task import Rows

OUT_OF_FOLD_UP_TO = 2000
TEST_FRACTION, _CHOICE_FRACTION = 0.2, 0.15
_MOST_TEST, _MOST_CHOICE = 20_000, 10_000  # more images would hardly narrow a figure's interval
_MOST_TRAINING_LOST = 0.25  # to leaks

Groups = NDArray[np.intp]


def make_catalog(
    scan: Scan,
    related: Related,
    recipe: Recipe,
    lineage: Lineage,
    planned_on: Set[str] = frozenset(),
) -> Catalog:
    """Split a scan so that no group is on two sides, and each old image stays where it was.

    The paths that the plan was made on are not held out. The data's own held-out images may still
    have relatives in `train`: see `data/related/sharing.py` for what is then scored.
    """
    listing = with_trainable_classes(scan.listing, lineage.classes)
    old, relatives = np.zeros(len(listing), np.int8), np.zeros(len(listing), bool)
    if lineage.seen:
        old = lineage.seen.splits_of(replace(scan, listing=listing))
        if len(absent := np.setdiff1d(lineage.seen.digests, scan.digests)):
            if lost := len(np.setdiff1d(absent, lineage.seen.unlabelled)):
                missing = f"{lost:,} of the earlier images are not in this data"
                emit(Note(f"{missing}, and will not be learned from."))
            if lineage.learned and lineage.catalog:  # `related` knows nothing of those
                relabelled, search = replace(scan, listing=listing), recipe.data.guess_groups
                relatives = lineage.seen.shared_with(relabelled, lineage.catalog, search)
                relatives &= old == Split.NONE
                old[relatives & (listing.splits <= Split.TRAIN)] = Split.TRAIN
    learned = (old == Split.TRAIN) & lineage.learned

    groups, splits = related.groups, np.where(old != Split.NONE, old, listing.splits)
    if not _has_held_out(listing.splits):
        splits = _with_test_split(listing, groups, old, recipe, lineage, planned_on)
    splits[splits == Split.NONE] = Split.TRAIN
    splits, leaks = _without_leaks(listing, related.certain, splits, learned)

    splits, unusable = _without_shared_splits(listing, groups, splits, relatives)
    if unusable and not _has_held_out(splits):  # so the training images are split instead
        rows = np.flatnonzero(splits)
        rest = listing.take(rows), groups[rows], old[rows]
        splits[rows] = np.maximum(_with_test_split(*rest, recipe, lineage, planned_on), Split.TRAIN)
    splits, chooses_on = _with_choice_split(listing, groups, splits, learned, recipe, lineage)

    listing = replace(listing, splits=splits, skipped=(*listing.skipped, *leaks, *unusable))
    catalog = Catalog(listing, scan.digests, groups, chooses_on, scan.fingerprint)
    _check_usable(catalog, recipe, lineage)
    return catalog


def with_trainable_classes(listing: Listing, inherited: Classes) -> Listing:
    """Index by the inherited classes, then those with training images. Refuse any other."""

    training = listing.counts(np.flatnonzero(listing.splits <= Split.TRAIN))
    if not training.any():
        raise InputError(f"{listing.name} has no training images. Add a train split.")

    positions, counts = listing.classes.positions_in(inherited), listing.counts()
    known = np.array([position is not None for position in positions])
    names = listing.classes.names
    if not listing.multi_label:
        for index in np.flatnonzero((counts > 0) & (training == 0) & ~known):
            split = Split(listing.splits[listing.labels == index][0])
            hint = did_you_mean(names[index], (names[i] for i in np.flatnonzero(training)))
            if np.count_nonzero(training) == 1 and not inherited:
                raise InputError(
                    f'train has only "{names[training.argmax()]}", and {split} also has '
                    f'"{names[index]}". A classifier learns from examples of every class, faulty '
                    "ones too. Move some of those into train."
                )
            raise InputError(
                f'{split} has a class that train lacks: "{names[index]}"{hint}. '
                "Rename it or add training images."
            )

    present = {position for position, count in zip(positions, counts, strict=True) if count}
    if lost := [name for index, name in enumerate(inherited.names) if index not in present]:
        raise InputError(
            f'{listing.name} has no images of "{lost[0]}", and the model would unlearn that class. '
            f"Give the old images together with the new, or leave {option('start_from')} out."
        )

    new = listing.classes.take(np.flatnonzero((training > 0) & ~known))
    classes = Classes(inherited.keys + new.keys, inherited.names + new.names)
    if len(classes) < 2:
        raise InputError(
            f'{listing.name} has only one class, "{classes.names[0]}". '
            "A classifier needs two or more: put each class's images in a folder of its own."
        )
    if counts.max() < 2 and not inherited:
        raise InputError(
            f"Each class of {listing.name} has only one image, so none is left to score on. Add "
            f'more, or check that labels such as "{classes.names[0]}" are the right ones.'
        )
    return listing.relabelled(classes)


def training_side(catalog: Catalog, seed: int) -> Rows:
    """The rows that no plan would hold out. A plan that trains cannot be scored out of fold."""
    rows = catalog.training_rows
    if catalog.reports_on != Split.TRAIN:
        return rows
    shares = [1 - TEST_FRACTION, TEST_FRACTION]  # as `_with_test_split` would make them
    return rows[
        stratified_group_split(catalog.labels[rows], catalog.groups[rows], shares, seed) == 0
    ]


def with_test_fraction(recipe: Recipe, listing: Listing) -> Recipe:
    """For a choice among runs, whose metrics out of fold would come from the images that chose."""
    fraction = recipe.data.test_fraction or _usual_test_fraction(len(listing))
    return recipe.changed(data=recipe.data.changed(test_fraction=fraction))


def with_choice_fraction(recipe: Recipe, listing: Listing) -> Recipe:
    """For a search, whose trials are ranked on the same images whatever their stages need."""
    data = recipe.data
    training = min(int((listing.splits <= Split.TRAIN).sum()), data.limit or len(listing))
    fraction = data.choice_fraction or _usual_choice_fraction(training)
    return recipe.changed(data=data.changed(choice_fraction=fraction))


def _usual_test_fraction(images: int) -> float:
    return min(TEST_FRACTION, _MOST_TEST / images)


def _usual_choice_fraction(images: int) -> float:
    return min(_CHOICE_FRACTION, _MOST_CHOICE / max(images, 1))


def _has_held_out(splits: Splits) -> bool:
    return bool((splits >= Split.VALIDATION).any())


def _with_test_split(
    listing: Listing,
    groups: Groups,
    old: Splits,
    recipe: Recipe,
    lineage: Lineage,
    planned_on: Set[str],
) -> Splits:
    only_probes = not recipe.trains and not lineage.learned
    small = len(listing) <= OUT_OF_FOLD_UP_TO and recipe.data.test_fraction is None
    if only_probes and small and not planned_on and not _has_held_out(old):
        return old.copy()

    # Images that were only ever scored out of fold have no side yet, unless weights hold them.
    settled = (old != Split.NONE) & (_has_held_out(old) or lineage.learned)
    unsettled = np.where([path in planned_on for path in listing.paths], 0, FREE)
    placed = np.where(settled, old >= Split.VALIDATION, unsettled)
    fraction = recipe.data.test_fraction or _usual_test_fraction(len(listing))
    parts = stratified_group_split(
        listing.labels, groups, [1 - fraction, fraction], recipe.seed, placed
    )
    held_out = old.max() if _has_held_out(old) else Split.TEST  # the one that was reported on
    new = np.where(parts == 1, held_out, Split.TRAIN)
    return np.where(settled, old, new).astype(np.int8)


def _without_leaks(
    listing: Listing, groups: Groups, splits: Splits, learned: NDArray[np.bool_]
) -> tuple[Splits, list[Skipped]]:
    """Leave each group in its most held-out split, or in `train` if weights have learned it."""
    order = np.lexsort((splits, learned))
    keeper = np.zeros(groups.max() + 1, dtype=np.intp)
    np.maximum.at(keeper, groups, order.argsort())
    keepers = order[keeper[groups]]

    leaking = np.flatnonzero(splits != splits[keepers]).tolist()
    training = splits <= Split.CHOICE
    if np.count_nonzero(training[leaking]) > _MOST_TRAINING_LOST * np.count_nonzero(training):
        leaking = [row for row in leaking if not training[row]]  # their relatives are not scored
    leaks = [
        Skipped(listing.paths[row], _leak_reason(listing, row, keepers[row], splits))
        for row in leaking
    ]
    splits = splits.copy()
    splits[leaking] = Split.NONE
    return splits, leaks


def _without_shared_splits(
    listing: Listing, groups: Groups, splits: Splits, of_ancestors: NDArray[np.bool_]
) -> tuple[Splits, list[Skipped]]:
    """Leave out a held-out split that is nearly all related to training images.

    Validation images that only serve for choices are left out one by one, as are the relatives
    `of_ancestors`: those of images that an earlier run learned from, and that are gone.
    """
    splits, skipped = splits.copy(), []
    shared = np.isin(groups, groups[np.isin(splits, (Split.TRAIN, Split.CHOICE))])
    shared |= of_ancestors
    for split in (Split.TEST, Split.VALIDATION):
        inside = splits == split
        count, related = np.count_nonzero(inside), np.count_nonzero(inside & shared)
        reason = "it seems to show the same thing as a training image"
        if related > MOST_SHARED * count:
            found = f"{related:,} of the {count:,} {split} images seem to show the same things"
            keeping = f"If they do not, add {setting('data.guess_groups', False)}."
            emit(Note(f"{found} as training images, so that split is not used. {keeping}"))
            reason = f"most of the {split} split seems to show the same things as train"
        elif split == Split.VALIDATION and (splits == Split.TEST).any():
            inside &= shared
        else:
            inside &= of_ancestors
        skipped += [Skipped(listing.paths[row], reason) for row in np.flatnonzero(inside).tolist()]
        splits[inside] = Split.NONE
    return splits, skipped


def _leak_reason(listing: Listing, row: int, keeper: int, splits: Splits) -> str:
    group = listing.groups[row] if listing.groups else ""
    same_group = group and listing.groups and group == listing.groups[keeper]
    relation = "in the same group as" if same_group else "a copy of"
    return f"{relation} {listing.paths[keeper]}, which is in {Split(splits[keeper])}"


def _with_choice_split(
    listing: Listing,
    groups: Groups,
    splits: Splits,
    learned: NDArray[np.bool_],
    recipe: Recipe,
    lineage: Lineage,
) -> tuple[Splits, Split]:
    has_test, has_validation = (bool((splits == s).any()) for s in (Split.TEST, Split.VALIDATION))
    fraction = recipe.data.choice_fraction
    if fraction is None:
        training = int(np.isin(splits, (Split.TRAIN, Split.CHOICE)).sum())
        needed = recipe.needs_choice_rows(lineage.learned)
        fraction = _usual_choice_fraction(training) if needed else 0.0

    rows = np.flatnonzero((splits == Split.TRAIN) | (splits == Split.CHOICE))
    placed = np.select([splits[rows] == Split.CHOICE, learned[rows]], [1, 0], FREE)
    splits = splits.copy()
    splits[rows] = Split.TRAIN
    if has_validation and (has_test or recipe.data.choose_on == "validation"):
        return splits, Split.VALIDATION
    if not fraction or not len(rows) or not _has_held_out(splits):
        return splits, Split.NONE

    parts = stratified_group_split(
        listing.labels[rows], groups[rows], [1 - fraction, fraction], recipe.seed, placed
    )
    splits[rows[parts == 1]] = Split.CHOICE
    return splits, Split.CHOICE if parts.any() else Split.NONE


def _check_usable(catalog: Catalog, recipe: Recipe, lineage: Lineage) -> None:
    listing, training = catalog.listing, catalog.rows(Split.TRAIN)
    if np.count_nonzero(listing.counts(training)) < 2:
        example = "".join(f" {last.path} is {last.reason}." for last in listing.skipped[-1:])
        raise InputError(
            f"Fewer than two classes of {listing.name} have training images left, once copies "
            f"and groups are kept on one side of each split.{example}"
        )

    out_of_fold = catalog.reports_on == Split.TRAIN
    if out_of_fold and (recipe.trains or lineage.learned):
        raise InputError(
            f"No image of {listing.name} can be held out to score the model on: the starting "
            "weights have learned them all, or they form one group. Add new images or a test split."
        )
    if out_of_fold and len(np.unique(catalog.groups[training])) < 3:
        advice = "Add images of other things."
        if recipe.data.guess_groups and len(np.unique(catalog.digests[training])) >= 3:
            advice += (
                " If `regraft inspect` shows wrong groups, turn inference off with "
                f"{setting('data.guess_groups', False)}, and name the true ones with "
                f"{option('group')}."
            )
        raise InputError(
            f"{listing.name} has fewer than three different images or groups, which is too "
            f"few both to train on and to score. {advice}"
        )
