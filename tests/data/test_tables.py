import csv
import io
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pictures import picture
from regraft.data.listing import Split
from regraft.data.sources import read_source
from regraft.errors import InputError
from regraft.recipe.schema import Data
from regraft.scoring.task import indicators

CLEAN = "image,label,split\nimg/a.png,007,train\nimg/b.png,N/A,train\nimg/c.png,café,test\n"
EXPECTED = [("a", ["007"], Split.TRAIN), ("b", ["N/A"], Split.TRAIN), ("c", ["café"], Split.TEST)]


@pytest.fixture(autouse=True)
def _images(_own_cache_and_folder):
    Path("img").mkdir()
    for seed, name in enumerate("abcdef"):
        picture("red", seed).save(f"img/{name}.png")


def examples(listing):
    matrix, names = indicators(listing.labels, len(listing.classes)), listing.classes.names
    return [
        (Path(path).stem, [names[i] for i in row.nonzero()[0]], Split(split))
        for path, row, split in zip(listing.paths, matrix, listing.splits, strict=True)
    ]


def read(text, encoding="utf-8", **settings):
    Path("t.csv").write_bytes(text.encode(encoding))
    return read_source("t.csv", Data(**settings))


def labels_of(*cells, heading="label", **settings):
    rows = "".join(f'{name},"{cell}"\n' for name, cell in zip("abcdef", cells, strict=False))
    return [labels for _, labels, _ in examples(read(f"id,{heading}\n{rows}", **settings))]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Labels, March\n,,\n" + CLEAN,
        CLEAN.replace("\n", ",,\n\n,,,,\n"),
        CLEAN.replace("image,label,split", "File Name,CLASS,Split").replace("test", "Test"),
        CLEAN.replace("img/", "img\\"),
        CLEAN.replace("img/", "/home/me/pictures/"),
        CLEAN.replace("img/", "C:\\Users\\me\\img\\"),
        CLEAN.replace("img/", "").replace(".png", ""),
        CLEAN.replace(".png", ".PNG"),
        CLEAN.replace("é", "e\u0301"),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(text):
    assert examples(read(text)) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named(encoding):
    with pytest.raises(InputError, match="not UTF-8"):
        read(CLEAN, encoding)


def test_every_format_and_a_dataframe_agree():
    frame = pd.read_csv(io.StringIO(CLEAN), dtype=str, keep_default_na=False)
    frame.to_excel("t.xlsx", startrow=2, startcol=1, index=False)
    frame.to_parquet("t.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True)
    frame.to_csv("t.tsv", sep="\t")

    for source in ("t.xlsx", "t.parquet", "t.jsonl", "t.tsv", frame):
        assert examples(read_source(source)) == EXPECTED


def test_numbers_and_lists_in_typed_tables():
    pd.DataFrame({"id": ["a", "b", "c"], "label": [1, None, 2]}).to_excel("t.xlsx")
    pd.DataFrame({"id": ["a", "b"], "labels": [["x", "y"], []]}).to_parquet("t.parquet")

    assert read_source("t.xlsx").classes.names == ("1", "2")
    assert read_source("t.parquet").labels.tolist() == [[True, True], [False, False]]


def test_bad_rows_are_reported_with_their_numbers():
    listing = read("image,label\na,x\n\ngone,x\nb,\na,x\nc,x\nc,y\nd,y\nelsewhere/e.png,y\n")

    assert [name for name, *_ in examples(listing)] == ["a", "d"]
    assert {entry.reason for entry in listing.skipped} == {
        "t.csv, row 4: no such image",
        "t.csv, row 5: the label is empty",
        "t.csv, row 6: repeats t.csv, row 2",
        "t.csv, row 7 and t.csv, row 8 give it different labels",
        "t.csv, row 10: no such image",
        "no row names it",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pic,kind\na.png,cat\nb.png,dog\n", "no header row"),
        ("image,colour,shape\na,red,round\n", '"colour", "shape"'),
        ("image,label\na,cat,dog\n", "row 2: 3 cells"),
        ('image,label\na,"cat\nb,dog\nc,cat\n', "quote left open"),
        ("image,label,split\na,cat,trian\n", 'row 2: "trian"'),
        ("image,label\nx,cat\n", "data.images"),
        ("image,label\n", "no rows"),
        ("image,label,group,patient\na,x,A,7\n", 'group="COLUMN"'),
        ("image,label\na,scab\nb,scab frog_eye\n", "one label or several"),
        ("image,label\na,blue\nb,green\nc,blue green\n", "one label or several"),
    ],
)
def test_an_unclear_table_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("both", ["['x', 'y']", "['x' 'y']", "[x, y]", "x|y", "x; y", "x,y"])
def test_a_list_column_is_multi_label(both):
    assert labels_of(both, "x", "y") == [["x", "y"], ["x"], ["y"]]


def test_spaces_part_labels_only_when_that_is_clear():
    assert labels_of("toy poodle", "poodle") == [["toy poodle"], ["poodle"]]
    assert labels_of("x y", "x z", heading="tags") == [["x", "y"], ["x", "z"]]
    assert labels_of("x y", "x", "y", separator="off") == [["x y"], ["x"], ["y"]]


def test_one_hot_columns_and_one_row_a_label():
    assert read("id,x,y\na,1,0\nb,0,1\n").labels.tolist() == [0, 1]
    assert read("id,x,y\na,1,1\nb,0,0\n").labels.tolist() == [[True, True], [False, False]]
    assert read("id,label\na,x\na,y\nb,x\nb,y\nc,x\nc,y\nd,x\n").labels.sum(0).tolist() == [4, 3]


def test_numbered_labels_in_lists():
    assert labels_of("16 0", "7.0") == [["0", "16"], ["7"]]
    assert labels_of("[1 2]", "[3]") == [["1", "2"], ["3"]]
    assert labels_of("[1, 0, 1]", "[0, 1, 0]") == [["0", "2"], ["1"]]


def test_which_columns_of_ones_and_zeros_are_labels():
    assert read("image,class,verified\na,1,1\nb,0,1\n").labels.tolist() == [1, 0]
    assert read("file,photo,patient\na,1,0\nb,0,1\n").classes.names == ("patient", "photo")
    assert read("id,x,y,fold\na,1,0,3\nb,0,1,4\n", labels="x,y").labels.tolist() == [0, 1]
    assert read("id,scratch,dent\na,x,\nb,,\nc,,x\n").labels.sum(1).tolist() == [1, 0, 1]


def test_the_column_of_files_goes_before_an_id():
    assert examples(read("id,Shot,label\nb,a.png,x\n"))[0][0] == "a"


def test_splits_come_from_any_column_of_them_from_sheets_or_from_folders():
    frame = pd.DataFrame({"id": ["a", "b"], "label": ["x", "y"]})
    with pd.ExcelWriter("t.xlsx") as book:
        frame[:1].to_excel(book, sheet_name="Train")
        frame[1:].to_excel(book, sheet_name="Test")
    listings = [read_source("t.xlsx"), read_source({"train": frame[:1], "test": frame[1:]})]
    listings += [
        read(f"id,label,{c}\na,x,{a}\nb,y,{b}\n")
        for c, a, b in (("phase", "train", "test"), ("is_train", 1, 0))
    ]
    for folder, name in (("train", "a.png"), ("test", "b.png")):
        Path(folder).mkdir()
        Path("img", name).rename(Path(folder, name))

    for listing in (*listings, read("id,label\ntrain/a.png,x\ntest/b.png,y\n")):
        assert listing.splits.tolist() == [Split.TRAIN, Split.TEST]
    assert len(read("id,label,split\na,x,test\nb,y,test\n")) == 1  # train/a.png is not borrowed


def test_a_group_column_must_be_in_every_table():
    Path("train.csv").write_text("id,label,patient\na,x,p1\n")
    Path("test.csv").write_text("id,label,person\nb,x,p1\n")
    with pytest.raises(InputError, match="column of groups"):
        read_source(".")


def test_a_label_typed_in_another_case_is_the_same_class():
    assert labels_of("cat", "Cat", "cat", "A", "a") == [["cat"], ["cat"], ["cat"], ["A"], ["a"]]


def test_columns_can_be_named():
    listing = read(
        "shot,kind,label,site\na,x,1,north\nb,y,2,north\n",
        image_column="shot",
        labels="Kind",
        group="site",
    )
    assert (listing.classes.names, listing.groups) == (("x", "y"), ["north", "north"])


def test_a_kaggle_competition_uses_train_and_never_its_unlabelled_test():
    for folder, names in (("train", "12"), ("test", "123")):
        Path("kaggle", folder).mkdir(parents=True)
        for name in names:
            picture("red", 0).save(f"kaggle/{folder}/{name}.jpg")
    Path("kaggle/train.csv").write_text("id,target\n1,x\n2,y\n3,y\n")
    Path("kaggle/test.csv").write_text("id,site\n1,a\n2,a\n3,b\n")
    Path("kaggle/sample_submission.csv").write_text("id,target\n1,x\n2,x\n3,x\n")

    assert [Path(path).parts[1:] for path in read_source("kaggle").paths] == [
        ("train", "1.jpg"),
        ("train", "2.jpg"),
    ]


def test_a_table_that_contradicts_the_class_folders_is_not_silently_chosen():
    for name in ("cat", "dog"):
        Path("pets", name).mkdir(parents=True)
        picture("red", 0).save(f"pets/{name}/1.png")
    Path("pets/guesses.csv").write_text("path,label\ncat/1.png,dog\ndog/1.png,cat\n")

    with pytest.raises(InputError, match="they differ"):
        read_source("pets")
    assert read_source("pets", Data(ignore_tables=True)).labels.tolist() == [0, 1]


names = st.text(
    st.characters(categories=["Ll", "Nd"], max_codepoint=127, include_characters="\"'=/-"),
    min_size=1,
)


@given(st.lists(names, min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_is_read_back(labels, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(
        [("image", "label"), *zip("abcdef", labels, strict=False)]
    )
    assert [found for _, (found,), _ in examples(read(text.getvalue()))] == labels


@given(st.text("ab,;\"\n[]'| 01", max_size=30))
def test_any_text_gives_a_listing_or_an_input_error(body):
    try:
        outcome = len(read(f"id,label\n{body}"))
    except InputError as error:
        outcome = str(error)
    assert outcome


def test_a_merged_label_cell_holds_for_each_of_its_rows():
    book = openpyxl.Workbook()
    for row in (["image", "label"], ["a", "cat"], ["b"], ["c", "dog"]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save("t.xlsx")
    assert [labels for _, labels, _ in examples(read_source("t.xlsx"))] == [
        ["cat"],
        ["cat"],
        ["dog"],
    ]


def test_two_opinions_an_image_are_not_taken_for_several_labels():
    rows = [f"{name},cat\n{name},{'cat' if name in 'abc' else 'dog'}" for name in "abcdef"]
    with pytest.raises(InputError, match="opinions, or several labels"):
        read("\n".join(["image,label", *rows]))


def test_a_test_table_may_call_its_labels_by_another_usual_name():
    Path("train.csv").write_text("image,label\na,cat\nb,dog")
    Path("test.csv").write_text("image,class\nc,dog")
    assert examples(read_source("."))[-1] == ("c", ["dog"], Split.TEST)
