"""The pages, in a real browser."""

import csv
import json
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import regraft
from pictures import picture, write_classes
from regraft.data.catalog import Catalog
from regraft.data.pixels import Pixels
from regraft.data.scan import scan
from regraft.data.sources import read_source
from regraft.images.framing import Framing
from regraft.report.charts import Confusion
from regraft.report.figures import confusion_figure
from regraft.report.fonts import FontSet
from regraft.report.page import Report
from regraft.report.pictures import Gallery
from regraft.scoring.metrics import compute_metrics
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Task

NAMES = {"red": '<img src=x onerror="document.title=1">', "blue": "불량 $x^$ </script>"}


@pytest.fixture(scope="module")
def noisy_run(fit, tmp_path_factory):
    """Two classes with awkward names, a wrong label in each split, and a train stage."""
    folder = tmp_path_factory.mktemp("noisy")
    for split, seed in (("train", 0), ("test", 100)):
        write_classes(folder / "data" / split, {"red": 15, "blue": 15}, seed)
        picture("blue", seed + 50).save(folder / "data" / split / "red" / "wrong.png")
    (folder / "names.json").write_text(json.dumps(NAMES))
    return fit(
        folder / "data",
        out=folder / "run",
        class_names=folder / "names.json",
        epochs=2,
        unsure_below=0.5,
    )


def test_a_runs_page_is_offline_and_a_cell_shows_its_images(noisy_run, visit):
    page = visit((noisy_run.folder / "report.html").as_uri())

    assert f"{noisy_run.metrics.accuracy:.1%}" in page.inner_text("#verdict")
    assert {
        "training",
        "decisions",
        "confusion",
        "classes",
        "mistakes",
        "confidence",
        "about",
    } < set(page.eval_on_selector_all("section", "all => all.map(section => section.id)"))
    assert page.locator("#mistakes img").count() == 2  # the picture and its heat map
    assert all(name in page.inner_text("#classes") for name in NAMES.values())
    assert page.locator(".cell:visible img").get_attribute("title").endswith("wrong.png")

    page.click("[data-cell=cell-0-0]")
    assert page.locator(".cell:visible img").count() == 12
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_an_image_opens_large_and_a_table_is_sorted_and_saved(noisy_run, visit):
    page = visit((noisy_run.folder / "report.html").as_uri())
    page.click("#mistakes img")
    assert page.inner_text("#large code") == "data/test/red/wrong.png"
    assert page.evaluate("large.querySelector('img').naturalWidth") == 48  # as in its file
    page.keyboard.press("Escape")

    page.click("#classes th:has-text('Images') button", click_count=2)
    assert page.locator("#classes tbody td:last-child").all_inner_texts() == ["16", "15"]
    page.click("#mistakes summary")
    with page.expect_download() as download:
        page.click("#mistakes >> text=Save as CSV")
    rows = list(csv.reader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert rows[1][:3] == ["data/test/red/wrong.png", NAMES["red"], NAMES["blue"]]


def test_a_finding_opens_its_own_class_and_missed_labels_are_shown(visit):
    labels = np.arange(60) % 6
    images = np.random.default_rng(0).integers(256, size=(60, 16, 16), dtype=np.uint8)
    scanned = scan(read_source((images, labels)), Framing(16, 16))
    catalog = Catalog(scanned.listing, scanned.digests, np.arange(60))
    predicted = np.eye(6)[np.where(labels == 1, 2, labels)]
    predicted[[4, 10, 16, 22, 28, 34]] = np.eye(6)[0]

    def page_for(task, truth):
        scores = Scores.of(task, Role.HELD_OUT, np.arange(60), truth, 8 * predicted - 4)
        metrics = compute_metrics(scores, catalog.classes.names, "test")
        gallery = Gallery(Pixels(catalog, Framing(16, 16)), scanned)
        Path("a.html").write_text(Report("a", gallery, metrics, scores).html(), encoding="utf-8")
        return visit(Path("a.html").resolve().as_uri())

    page = page_for(Task(), labels)
    page.click(".findings li:has-text('“4” images') a")
    assert page.inner_text(".cell:visible h3").startswith("“4” predicted as “0”")
    assert "1 taken for 2" in page.inner_text("#verdict")
    assert "Top-5" not in page.inner_text("#verdict")
    page = page_for(Task("multi-label"), np.eye(6, dtype=bool)[labels])
    assert "missed 1 (2%)\npredicted 2\nlabelled 1" in page.inner_text("#missed-1")


def test_the_page_fits_a_phone_and_follows_dark_mode(noisy_run, visit):
    page = visit(
        (noisy_run.folder / "report.html").as_uri(),
        viewport={"width": 360, "height": 740},
        color_scheme="dark",
    )
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")

    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert max(map(int, re.findall(r"\d+", background))) < 60


def test_the_pages_of_evaluate_and_inspect(noisy_run, tiny_resnet, visit):
    data = noisy_run.folder.parent / "data"
    regraft.evaluate(noisy_run, data, out="scored", progress=False)
    regraft.inspect(data, out="seen", settings={"model.name": tiny_resnet}, progress=False)

    assert "31 test images" in visit(Path("scored/report.html").resolve().as_uri()).inner_text(
        "#verdict"
    )
    page = visit(Path("seen/report.html").resolve().as_uri())
    assert page.locator(".batch img").count() == 32
    assert "wrong.png" in page.inner_text("#suspects")


@pytest.mark.slow
def test_a_thousand_classes_stay_small_and_list_their_confused_pairs(visit):
    random, labels = np.random.default_rng(0), np.arange(3000) % 1000
    scanned = scan(
        read_source((random.integers(256, size=(3000, 16, 16), dtype=np.uint8), labels)),
        Framing(32, 32),
    )
    catalog = Catalog(scanned.listing, scanned.digests, np.arange(3000))
    scores = Scores.of(
        Task(), Role.HELD_OUT, np.arange(3000), catalog.labels, random.normal(size=(3000, 1000))
    )
    metrics = compute_metrics(scores, catalog.classes.names, "test")

    html = Report(
        "many", Gallery(Pixels(catalog, Framing(32, 32)), scanned), metrics, scores
    ).html()
    Path("many.html").write_text(html, encoding="utf-8")
    page = visit(Path("many.html").resolve().as_uri())

    assert len(html) < 1_000_000
    assert page.locator("#confusion [data-cell]").count() == 30
    assert "not clearly better than guessing" in page.inner_text("#verdict")


def test_figures_are_not_blank_and_miss_no_glyph(noisy_run):
    scores = Scores.of(Task(), Role.HELD_OUT, np.arange(2), np.arange(2), np.eye(2))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        confusion_figure(Confusion.of(scores, ["불량 $x^$", "\U00016a40"])).save(Path("a.png"))
        for kind in ("confusion", "curves", "reliability", "roc"):
            assert noisy_run.plot(kind)._repr_png_().startswith(b"\x89PNG")

    for path in ("a.png", noisy_run.folder / "confusion.png", noisy_run.folder / "curves.png"):
        assert np.asarray(Image.open(path).convert("L")).std() > 5


def test_predict_draws_pictures_and_never_over_a_photo(noisy_run):
    picture("red", 7).save("photo.png")
    for explain in (False, True):
        regraft.predict(noisy_run, "photo.png", plot="drawn.png", explain=explain, progress=False)

    assert Image.open("drawn.png").width > 400
    for precious in ("photo.png", noisy_run.folder / "confusion.png"):
        with pytest.raises(regraft.InputError, match="would overwrite"):
            regraft.predict(noisy_run, "drawn.png", plot=precious)


@pytest.mark.slow
def test_the_example_notebook_runs(default_weights):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(
        Path(__file__).parents[2] / "examples" / "notebook.ipynb", as_version=4
    )
    client, updates = NotebookClient(notebook, timeout=600), []
    process = client.process_message

    def watch(message, *rest):
        if message["msg_type"] == "update_display_data":
            updates.append(message["content"]["data"]["text/plain"])
        return process(message, *rest)

    client.process_message = watch
    client.execute()
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())
    ]

    assert any("Weighted mean" in data.get("text/html", "") for data in shown)
    assert any("Extracting features" in update for update in updates)
    assert sum("image/png" in data for data in shown) == 2


@pytest.mark.skipif(not shutil.which("fc-list"), reason="cannot tell which fonts there are")
def test_korean_is_drawn_in_a_font_that_has_it_and_else_as_code_points():
    has_font = subprocess.run(["fc-list", ":charset=bd88"], capture_output=True).stdout
    assert FontSet(["불"])("불") == ("불" if has_font else "\\ubd88")
