"""The table: what is saved, what `fit` reads of it, and edits made by hand."""

import csv
import errno
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import regraft
from heaps import colour_of, give, saved, session_on, table_rows, write_heap
from pictures import picture, write_splits
from regraft.cli.summary import of_metrics
from regraft.data.listing import Listing, Split, class_key
from regraft.data.sources import read_source
from regraft.data.sources.label_table import cell_of, labels_in
from regraft.labelling import label_file
from regraft.labelling.images import gather, with_groups
from regraft.labelling.label_file import Decision, LabelFile, opened_table
from regraft.labelling.session import Edit
from regraft.recipe.schema import Data

FIRST = {"heap/red_0.png": "red", "heap/blue_0.png": "blue"}


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setattr(label_file, "_SETTLING_SECONDS", 0)
    session = session_on(write_heap())
    give(session, FIRST)
    return session


def save_by_hand(rows, **options):
    with open("labels.csv", "w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list({key: 0 for row in rows for key in row}), **options)
        writer.writeheader()
        writer.writerows(rows)


@given(
    st.sets(st.text(st.characters(categories="LNPSZ") | st.sampled_from("=;'[\",-"), max_size=5))
)
def test_any_names_come_back_from_their_cell_and_never_start_a_formula(names):
    labels = tuple(sorted({class_key(name) for name in names} - {""}))
    assert labels_in(cell_of(labels)) == labels
    assert not cell_of(labels).startswith(("=", "+", "-", "@"))


def test_fit_reads_only_the_users_labels_exactly_as_they_were_given(session):
    names = {"heap/red_1.png": "=1, or 2", "heap/red_2.png": "a|b", "heap/red_3.png": "x; y"}
    give(session, names | {"heap/green_0.png": None})
    listing = read_source("labels.csv")

    assert {row["source"] for row in table_rows() if row["path"] not in saved()} == {"model"}
    labels = (listing.classes.names[label] for label in listing.labels)
    assert dict(zip(listing.paths, labels, strict=True)) == FIRST | names
    assert (listing.partly.unlabelled, len(listing.skipped), listing.columns) == (30, 1, {})


def test_a_score_on_picked_images_is_announced_beside_the_fair_one(fit):
    session = session_on(write_heap(20))
    give(session, {key: colour_of(key) for key in session.keys[:25] + session.keys[40:]})
    metrics = fit("labels.csv").metrics

    assert (metrics.images, metrics.random_sample.images) == (45, 25)
    assert session.known.estimate.images == 25
    assert any("25 that were drawn at random" in str(line) for line in of_metrics(metrics))


def test_labelled_data_keeps_its_splits_and_its_loose_images_join_it():
    data = write_splits(Path("data"), train=4, test=2)
    picture("red", 99).save(data / "red99.png")
    session = session_on(data)
    give(session, {"data/train/red/red0.png": "blue"})
    listing = read_source("labels.csv")

    assert session.tally().images == 19
    assert listing.counts().tolist() == [7, 6, 5]
    assert (listing.splits == Split.TEST).sum() == 6
    assert session_on(data).tally().classes["blue"] == 7  # the table wins over the folders


def test_folders_that_are_no_classes_can_be_ignored():
    assert session_on(write_splits(Path("d"), train=2), ignore_labels=True).tally().labelled == 0


def test_an_editors_older_copy_loses_neither_its_edits_nor_later_labels(session):
    opened = {row["path"]: row for row in table_rows()}
    give(session, {"heap/green_0.png": "green", "heap/blue_0.png": "navy"})
    opened["heap/red_0.png"] |= {"label": "crimson", "note": "=A1"}
    opened["heap/green_1.png"]["label"] = "Green "  # with its source left as "model"
    opened["elsewhere.png"] = {"path": "elsewhere.png", "label": "cat"}
    for number in range(2):
        save_by_hand(list(opened.values())[::-1], delimiter=";")
        give(session, {f"heap/green_{5 + number}.png": "green"})

    assert saved() == {f"heap/green_{n}.png": "green" for n in (0, 1, 5, 6)} | {
        "heap/red_0.png": "crimson",
        "heap/blue_0.png": "navy",
        "elsewhere.png": "cat",
    }
    assert [row["path"] for row in table_rows()] == list(opened)[::-1]
    assert [row["note"] for row in table_rows() if row["note"]] == ["=A1"]


def test_a_label_typed_over_the_models_counts_without_the_app(session):
    rows = [row | {"label": "teal"} if "green_1." in row["path"] else row for row in table_rows()]
    save_by_hand(rows)
    assert read_source("labels.csv").classes.names == ("blue", "red", "teal")


@pytest.mark.parametrize(
    "edit",
    [
        lambda row: {"label": row["label"].replace("blue", "navy")},
        lambda row: {"label": row["label"].upper()},
        lambda row: {"suggested": ""},
    ],
    ids=["replaced", "upper case", "cleared"],
)
def test_edits_of_whole_columns_confirm_no_guess(session, edit):
    save_by_hand([row | edit(row) for row in table_rows()])
    assert len(read_source("labels.csv")) == session_on("heap").tally().labelled == 2


def test_labels_typed_before_there_were_guesses_all_count():
    give(session_on(write_heap()), {"heap/red_0.png": "red"})
    save_by_hand([row | {"label": colour_of(row["path"])} for row in table_rows()])
    assert len(read_source("labels.csv")) == 36


def test_one_image_of_a_renamed_class_can_be_typed_back(session):
    give(session, {"heap/red_1.png": "red", "heap/red_2.png": "red"})
    session.rename("red", "pink")
    save_by_hand(
        [row | {"label": "red"} if "red_1." in row["path"] else row for row in table_rows()]
    )
    session.sync()
    assert session.tally().classes == {"blue": 1, "pink": 2, "red": 1}


@pytest.mark.parametrize("typed", [{"label": "red"}, {"label": "", "source": "model"}])
def test_an_action_on_one_image_can_be_reversed_by_hand(session, typed):
    for label in ("red", "blue"):
        give(session, {"heap/red_1.png": label})
    save_by_hand([row | typed if "red_1." in row["path"] else row for row in table_rows()])
    session.sync()
    assert saved().get("heap/red_1.png", "") == typed["label"]


def with_label(rows, label):
    return [row | {"label": label} if "red_0." in row["path"] else row for row in rows]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("typed", ["red", "replaced"])
def test_a_row_that_was_changed_in_both_places_keeps_the_apps_label(session, restarts, typed):
    older = table_rows()
    give(session, {"heap/red_0.png": "pink"})
    session = session_on("heap") if restarts else session
    save_by_hand(with_label(older, typed))
    session.sync()
    assert (saved()["heap/red_0.png"], session.table.put_back) == ("pink", 1)


def test_a_change_that_was_undone_does_not_outdate_an_editors_copy(session):
    older = table_rows()
    for label in ("pink", "red"):
        give(session, {"heap/red_0.png": label})
    save_by_hand(with_label(older, "pink"))
    session.sync()
    assert (saved()["heap/red_0.png"], session.table.put_back) == ("pink", 0)


def test_a_deleted_row_keeps_the_label_that_it_gets_later(session):
    fewer = [row for row in table_rows() if "red_0." not in row["path"]]
    save_by_hand(fewer)
    session.sync()
    assert "heap/red_0.png" not in saved()

    give(session, {"heap/red_0.png": "pink"})
    save_by_hand(fewer)
    session.sync()
    assert saved()["heap/red_0.png"] == "pink"


def test_images_that_come_go_or_move(session):
    older = table_rows()
    picture("red", 50).save("heap/red_50.png")
    os.remove(next(key for key in session.keys if key not in FIRST))
    again = session_on("heap")
    give(again, {key: colour_of(key) for key in again.keys})
    save_by_hand(older)
    again.sync()
    assert (len(saved()), read_source("labels.csv").partly) == (36, None)

    os.rename("heap", "moved")
    with pytest.raises(regraft.InputError, match="If their folder has moved"):
        session_on("moved")


def test_another_table_starts_from_all_rows_of_the_first(session):
    give(session, {"heap/green_0.png": None})
    os.rename("labels.csv", "face_masks.csv")
    assert session_on("face_masks.csv").tally() == session.tally()


def test_a_pattern_groups_unlabelled_images():
    table = LabelFile(Path("labels.csv").resolve())
    keys = gather(write_heap(2), table, Data(group=r"_(\d)\.png"), False)
    assert with_groups(Listing.unlabelled("", keys), table, keys).groups == ["0", "1"] * 3


def test_a_deleted_row_loses_its_label_but_an_emptied_file_is_written_again(session):
    save_by_hand([row for row in table_rows() if row["path"] != "heap/red_0.png"])
    session.sync()
    for damage in (lambda: Path("labels.csv").write_text(""), lambda: os.remove("labels.csv")):
        damage()
        session.sync()
        assert saved() == {"heap/blue_0.png": "blue"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,animal\na.png,cat\n", "left as it is"),
        ("path,label,source\na.png,cat,flickr\n", "left as it is"),
        ("path,label,suggested\na.png,cat,cat\n", "lost its column"),
        ("path,label,source\na.png,cat,user\na.png,dog,user\n", "Keep one row"),
    ],
)
def test_a_table_that_cannot_be_read_is_not_overwritten(session, text, message):
    Path("labels.csv").write_text(text)
    for attempt in (lambda: give(session, FIRST), lambda: session_on("heap")):
        with pytest.raises(regraft.InputError, match=message):
            attempt()
    assert Path("labels.csv").read_text() == text


def test_a_full_disk_changes_nothing(session, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(regraft.RegraftError, match="Make room"):
        patch.setattr(os, "fsync", refuse) or give(session, {"heap/green_0.png": "green"})
    assert (saved(), session.tally().labelled) == (FIRST, 2)
    assert sorted(os.listdir()) == ["heap", "labels.csv"]


def test_a_second_tab_does_not_overwrite_what_it_has_not_seen(session):
    ids = [session.ids[session.keys.index(f"heap/red_{n}.png")] for n in (0, 1)]
    made = session.edit([Edit(id, None, Decision(("pink",))) for id in ids])

    assert [edit.id for edit in made] == ids[1:]
    assert session.edit(made) == []
    assert session.edit(made, again=True) == made  # as when an answer was lost
    assert saved() == FIRST | {"heap/red_1.png": "pink"}


def test_a_table_is_used_by_one_app_at_a_time():
    with opened_table("a.csv"), pytest.raises(regraft.InputError, match="being labelled already"):
        opened_table("a.csv").__enter__()
    assert os.listdir() == []
