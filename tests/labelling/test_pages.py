"""The head, and which images are shown."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from heaps import colour_of, give, session_on, write_heap
from pictures import write_classes
from regraft.labelling import head
from regraft.labelling.knowledge import Groupings
from regraft.labelling.label_file import Decision
from regraft.labelling.pages import Pages
from regraft.labelling.session import Edit
from regraft.scoring.task import Task


def pages_of(session):
    return Pages(session.known, session.mask_of([]))


def finish(session, page, label_of=colour_of):
    """Gives the number of labels that were not as suggested."""
    known, labels = session.known, [(label_of(session.keys[row]),) for row in page.rows]
    session.edit(
        [
            Edit(session.ids[row], known.decisions[row], Decision(names, ";".join(seen or ())))
            for row, names, seen in zip(page.rows, labels, page.suggestions, strict=True)
        ]
    )
    return sum(names != seen for names, seen in zip(labels, page.suggestions, strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_a_labelled_row_gets_what_a_ridge_without_its_fold_gives(seed):
    random = np.random.default_rng(seed)
    vectors, truth = (
        random.normal(size=(60, 5)).astype(np.float32),
        np.eye(3, dtype=bool)[[0, 1, 2] * 15],
    )
    rows, folds = np.arange(45), random.integers(4, size=45)
    logits = head.fit_logits(vectors, rows, truth, folds, Task())

    with_ones = np.column_stack([vectors, np.ones(60)])
    for learned, scored in ((rows[folds != 0], rows[folds == 0]), (rows, np.arange(45, 60))):
        ridge = Ridge(head._PENALTY, fit_intercept=False).fit(with_ones[learned], truth[learned])
        assert logits[scored] == pytest.approx(ridge.predict(with_ones[scored]), abs=1e-4)


def test_the_pages_begin_with_pure_groups_and_end_with_every_image_labelled():
    session, kinds, corrections = session_on(write_heap(150)), [], 0
    while (page := pages_of(session).next(len(kinds))).rows:
        kinds.append(page.kind)
        wrong = finish(session, page)
        corrections += wrong * (page.kind != "group")
        if len(kinds) <= 3:
            assert len({colour_of(session.keys[row]) for row in page.rows}) == 1

    assert kinds[:3] == ["group"] * 3
    assert {"unsure", "confident", "check"} <= set(kinds)
    assert (session.tally().labelled, corrections) == (450, 0)


def test_the_estimate_ignores_images_that_were_picked_for_being_easy():
    session = session_on(write_heap(200), noise=1.2)
    give(session, {key: colour_of(key) for key in session.keys[-60:]})
    for _ in range(6):
        finish(session, pages_of(session).confident())
    assert session.known.estimate is None

    for _ in range(3):
        finish(session, pages_of(session).check())
    known = session.known
    right = [s == (colour_of(key),) for s, key in zip(known.suggestions, session.keys, strict=True)]
    assert known.estimate.interval[0] < np.mean(right) < known.estimate.interval[1] < 0.95


def test_labelled_data_opens_on_conflicts_and_suspects_and_kept_ones_stay_away():
    data = write_classes(Path("data"), {"red": 40, "blue": 40})
    for name in ("red1.png", "red2.png"):
        (data / "red" / name).rename(data / "blue" / name)
    session = session_on(data)
    copies = [session.keys.index(f"data/{colour}/{colour}7.png") for colour in ("red", "blue")]
    session.learn(copies=[copies])

    page = pages_of(session).next(0)
    assert (page.kind, page.rows, page.suggestions) == ("conflicts", copies, [("blue",), ("red",)])
    finish(session, page)
    page = pages_of(session).next(1)
    assert {session.keys[row] for row in page.rows} == {"data/blue/red1.png", "data/blue/red2.png"}
    finish(session, page, lambda key: Path(key).parent.name)
    assert pages_of(session_on(data)).next(0).rows == []


def test_neither_a_class_in_the_names_nor_a_new_class_makes_suspects():
    session = session_on(write_heap(30, ("blue", "green", "red", "grey")))
    by_name = np.unique(list(map(colour_of, session.keys)), return_inverse=True)[1]
    session.learn(groupings=Groupings(by_name, np.arange(120)))
    give(session, {k: colour_of(k) for k in session.keys if "grey" not in k or "_0." in k})

    assert pages_of(session).suspects().rows == []
    give(session, {key: colour_of(key) for key in session.keys})
    assert session.known.estimate.accuracy == 1


def test_several_labels_are_suggested_once_they_are_usual():
    session = session_on(write_heap(20))
    sets = {"red": ("bright", "warm"), "green": ("bright",), "blue": ()}
    give(session, {key: sets[colour_of(key)] for key in session.keys[:30]})
    assert session.known.suggestions == [sets[colour_of(key)] for key in session.keys]
