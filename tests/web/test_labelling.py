"""The labelling app, over HTTP on loopback and in a real browser."""

import errno
import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from heaps import colour_of, give, saved, session_on, table_rows, write_heap
from pictures import write_classes
from regraft.images.levels import AS_SHOWN
from regraft.web.labelling import create_app
from regraft.web.listening import listen, local_names, running, url_of

IDLE, TALL = "main[aria-busy=false]", {"viewport": {"width": 1280, "height": 1400}}


@contextmanager
def served(session):
    with listen("127.0.0.1", 0) as listener:
        app = create_app(session, AS_SHOWN, local_names(listener, "127.0.0.1"))
        with running(app, listener):
            yield url_of(listener)


@pytest.fixture
def url():
    with served(session_on(write_heap(30))) as url:
        yield url


@contextmanager
def command(*arguments):
    words = [sys.executable, "-m", "regraft", "label", "heap", "--port", "0", "--json", *arguments]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, preexec_fn=heed, **pipes) as process, ExitStack() as stack:
        stack.callback(process.kill)
        url = re.search(r"http://\S+", process.stderr.readline())[0]
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            yield client, process


def colours_on(page):
    page.wait_for_selector(IDLE)
    return list(
        map(colour_of, page.eval_on_selector_all(".tile img", "all => all.map(i => i.alt)"))
    )


def when_saved(page):
    expect(page.locator("#saving")).to_have_text("Saved")
    return saved()


def edit_of(tile):
    return {"id": tile["id"], "before": None, "after": {"labels": [colour_of(tile["path"])]}}


def test_the_whole_job_by_mouse(url, visit):
    page = visit(url, **TALL)
    page.wait_for_selector(".tile")
    page.click(".tile [role=checkbox] >> nth=1")  # as if it did not belong
    page.fill("#name", first := f"<b>{colours_on(page)[0]}")
    page.click("#naming button")
    assert len(when_saved(page)) == page.locator(".tile").count() - 1
    expect(page.locator("#classes .give .dot")).to_have_text(first)
    page.click("#undo")
    assert when_saved(page) == {}
    page.fill("#name", first), page.click("#naming button")
    assert len(when_saved(page)) == page.locator(".tile").count() - 1

    page.click(".rename")
    page.fill("#renaming input", first[3:])
    page.click("#renaming button")
    expect(page.locator("#classes .give .dot")).to_have_text(first[3:])
    while colours := colours_on(page):
        if page.inner_text("#title") == "Name this group":
            page.fill("#name", colours[0])
            page.click("#naming button")
        else:
            page.click("#confirm")

    assert page.inner_text("#title") == "All done"
    assert when_saved(page) == {row["path"]: colour_of(row["path"]) for row in table_rows()}
    page.click("#classes .count >> nth=0")
    page.wait_for_selector(f"{IDLE} .tile")
    page.click(".tile .enlarge >> nth=2")
    expect(page.locator("#large img")).to_have_js_property("naturalWidth", 12)
    assert page.inner_text("#large bdi").startswith(f"heap/{first[3:]}")


def test_the_whole_job_by_keyboard(url, visit):
    page, names = visit(url, **TALL), []
    press = page.keyboard.press
    for _ in range(3):
        names.append(colours_on(page)[0])
        press("n"), page.keyboard.type(names[-1]), press("Enter")
    before = when_saved(page)

    page.focus("[data-kind=check]"), press("Enter"), colours_on(page)
    press("ArrowRight"), press("x"), press("ArrowRight"), press("Space"), press("2")
    assert sorted(label for _, label in when_saved(page).items() - before.items()) == ["", names[1]]
    press("u"), press("Control+z")
    assert when_saved(page) == before

    press("v"), press("m"), colours_on(page)
    assert page.inner_text("#title") == "More like this"
    press("s")
    page.focus("[data-kind=next]"), press("Enter")
    while colours := colours_on(page):
        press("ArrowLeft")
        is_group = page.inner_text("#title") == "Name this group"
        press(str(names.index(colours[0]) + 1) if is_group else "Enter")
    assert when_saved(page) == {row["path"]: colour_of(row["path"]) for row in table_rows()}


def test_suspects_are_relabelled_kept_or_given_several_labels_on_a_phone(visit):
    data = write_classes(Path("data"), {"red": 40, "blue": 40})
    for number in range(3):
        (data / "red" / f"red{number}.png").rename(data / "blue" / f"red{number}.png")
    with served(session_on(data)) as url:
        phone = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
        page = visit(url, **phone)
        page.tap(".accept >> nth=0")
        page.tap("#several")
        page.tap(".tile [role=checkbox] >> nth=1")
        page.tap(".give:has-text('red')")
        page.locator(".tile").last.scroll_into_view_if_needed()
        page.tap("#confirm:has-text('Keep 1')")

        moved = [label for path, label in when_saved(page).items() if "blue/red" in path]
        assert sorted(moved) == ["blue", "blue; red", "red"]
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.close()


def test_nothing_is_confirmed_before_it_has_been_on_the_screen(url, visit):
    page = visit(url, viewport={"width": 900, "height": 500})
    count = len(colours_on(page))
    page.fill("#name", "seen"), page.keyboard.press("Enter")
    assert 0 < len(when_saved(page)) < count / 2

    before = saved()
    page.click("#confirm:has-text('more')")
    assert (saved(), len(colours_on(page))) == (before, count)


def test_a_cut_connection_a_reload_and_a_full_disk_lose_nothing(url, visit, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    page = visit(url, failing_requests=True, **TALL)
    page.on("dialog", lambda dialog: dialog.accept())
    count = len(colours_on(page))
    page.route("**/api/**", lambda route: route.abort())
    page.fill("#name", "kept"), page.keyboard.press("Enter")
    expect(page.locator("#alert")).to_contain_text("Not saved yet. The server cannot be reached")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", refuse)
        page.reload()
        page.unroute("**/api/**")
        expect(page.locator("#alert")).to_contain_text("The disk is full")
    assert list(when_saved(page).values()) == ["kept"] * count
    expect(page.locator("#alert")).to_be_hidden()


def test_an_undone_merge_keeps_the_number_keys_and_an_older_table_is_announced(visit):
    session = session_on(write_heap())
    give(session, {key: colour_of(key) for key in session.keys[:20]})
    older, names = Path("labels.csv").read_bytes(), ["blue", "green", "red"]
    with served(session) as url:
        page = visit(url, **TALL)
        page.click("[aria-label='Rename blue']")
        page.fill("#renaming input", "red"), page.keyboard.press("Enter")
        expect(page.locator(".give .dot")).to_have_count(2)
        Path("labels.csv").write_bytes(older)
        expect(page.locator("#notice")).to_contain_text("was out of date")

        page.click("#undo")
        assert set(when_saved(page).values()) == set(names)
        expect(page.locator(".give .dot")).to_have_text(names)


@pytest.mark.parametrize("second", ["second", "first"])
def test_a_second_tab_is_told_that_the_first_was_quicker(url, visit, second):
    tabs = visit(url, **TALL), visit(url, **TALL)
    counts = [len(colours_on(tab)) for tab in tabs]
    for tab, name in zip(tabs, ("first", second), strict=True):
        tab.fill("#name", name), tab.keyboard.press("Enter")
        assert list(when_saved(tab).values()) == ["first"] * counts[0]
    expect(tabs[1].locator("#notice")).to_contain_text("Changed elsewhere")
    tabs[1].keyboard.press("u")
    assert len(when_saved(tabs[1])) == counts[0]


def test_it_serves_only_its_own_images_to_its_own_page():
    session = session_on(write_heap(2))
    give(session, {"heap/red_0.png": "red"})
    image, rename = f"/images/{session.ids[0]}", {"old": "red", "new": "x"}
    with served(session) as url, httpx.Client(base_url=url, trust_env=False) as client:
        assert client.get(image).headers["cross-origin-resource-policy"] == "same-origin"
        assert "frame-ancestors 'none'" in client.get("/").headers["content-security-policy"]
        for path in ("/images/labels.csv", "/images/..%2Flabels.csv", "/static/..%2Fapp.py"):
            assert client.get(path).status_code == 404
        for headers in (
            {"origin": "http://localhost:1"},
            {"sec-fetch-site": "same-site"},
            {"host": "a.test"},
        ):
            assert client.get(image, headers=headers).status_code in (400, 403)
            assert client.post("/api/rename", json=rename, headers=headers).status_code in (
                400,
                403,
            )
    assert saved() == {"heap/red_0.png": "red"}


@pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")
@pytest.mark.slow
def test_the_command_survives_kills_reads_the_images_and_changes_none(tiny_resnet):
    (write_heap(50) / "broken.png").write_text("not an image")
    images = {path: path.read_bytes() for path in Path("heap").iterdir()}
    options, acknowledged = ("--model", tiny_resnet, "--size", "32"), set()
    for delay in random.Random(0).sample(range(20, 200), 2):
        with command(*options) as (client, process), suppress(httpx.TransportError):
            tiles = client.post("/api/page", json={"kind": "check"}).json()["tiles"]
            killer = threading.Timer(delay / 1000, process.kill)
            for number, tile in enumerate(t for t in tiles if "broken" not in t["path"]):
                client.post("/api/edits", json=[edit_of(tile)]).raise_for_status()
                acknowledged.add(tile["path"])
                number or killer.start()
        assert acknowledged <= saved().keys()

    with command(*options) as (client, process):
        assert any("broken.png is left out" in line for line in process.stderr)
        while (page := client.post("/api/page", json={"kind": "confident"}).json())["status"][
            "unread"
        ]:
            pass
        process.send_signal(signal.SIGINT)
        tally = json.loads(process.stdout.read())

    assert page["tiles"][0]["suggestion"] == [colour_of(page["tiles"][0]["path"])]
    assert (tally["images"], tally["labelled"]) == (150, len(saved()))
    assert {path: path.read_bytes() for path in Path("heap").iterdir()} == images
