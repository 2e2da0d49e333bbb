"""A real server process on loopback."""

import asyncio
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import regraft
from pictures import encoded, picture
from regraft.web import limits
from regraft.web.batching import Batcher


@pytest.fixture(scope="module")
def url(finished_run):
    command = [sys.executable, "-m", "regraft", "serve", finished_run.folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        yield re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
        process.terminate()


def post(url, *contents, **options):
    files = [("file", (f"{index}.png", content)) for index, content in enumerate(contents)]
    return httpx.post(f"{url}/predict", files=files, trust_env=False, timeout=30, **options)


def test_concurrent_requests_each_get_their_own_answer(url, finished_run):
    images = [picture(colour, seed) for seed in range(8) for colour in ("red", "grey", "blue")]
    with ThreadPoolExecutor(12) as pool:
        answers = [
            response.json()[0] for response in pool.map(lambda i: post(url, encoded(i)), images)
        ]

    for answer, expected in zip(answers, finished_run.predict(images), strict=True):
        assert answer["probabilities"] == pytest.approx(expected.probabilities, abs=1e-4)


def test_unknown_pictures_are_marked_and_counted(url):
    def stats():
        return httpx.get(f"{url}/stats", trust_env=False).json()

    before, black = stats(), encoded(Image.new("RGB", (40, 40)))
    answers = post(url, encoded(picture("red", 0)), *[black] * 20).json()
    after = stats()

    assert [(a["label"], a["unknown"]) for a in answers] == [("red", False), *[(None, True)] * 20]
    assert [after[key] - before[key] for key in ("images", "unknown")] == [21, 20]
    assert (after["recent"]["drift"], after["expected_unknown_rate"]) == (True, 0.005)


def test_several_files_and_the_other_routes(url):
    answers = post(
        url, encoded(picture("red", 0)), encoded(picture("blue", 0)), params={"top": 1}
    ).json()
    with httpx.Client(base_url=url, trust_env=False) as client:
        assert client.get("/health").json() == {"status": "ok"}
        assert client.get("/model").json()["classes"] == ["blue", "green", "red"]
        assert "/predict" in client.get("/openapi.json").json()["paths"]
        assert client.get("/model", headers={"host": "rebound.example"}).status_code == 400
    assert [(a["path"], *a["probabilities"]) for a in answers] == [
        ("0.png", "red"),
        ("1.png", "blue"),
    ]


def test_bad_uploads_get_a_4xx_with_the_reason(url):
    good, huge = encoded(picture("red", 0)), encoded(Image.new("1", (9000, 9000)))
    chunks = iter(
        [
            b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n',
            *[bytes(10**6)] * 33,
        ]
    )
    unmeasured = httpx.post(
        f"{url}/predict",
        content=chunks,
        headers={"content-type": "multipart/form-data; boundary=x"},
        trust_env=False,
    )

    assert "truncated" in post(url, good[:200]).json()["detail"]
    assert [post(url, *files).status_code for files in ([b"text"], [b""], [])] == [422] * 3
    assert [
        post(url, *files).status_code for files in ([huge], [good] * 33, [bytes(33 * 10**6)])
    ] == [413] * 3
    assert unmeasured.status_code == 413


def test_overload_gets_503_and_passes(url):
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n"
    head += b"Content-Type: multipart/form-data; boundary=x\r\n\r\n"

    def status_soon(wanted):
        statuses = (
            time.sleep(0.05) or post(url, encoded(picture("red", 0))).status_code
            for _ in range(100)
        )
        return wanted in statuses

    with ExitStack() as stack:
        for _ in range(limits.MAX_REQUESTS):
            stack.enter_context(
                socket.create_connection(("127.0.0.1", httpx.URL(url).port))
            ).sendall(head)
        assert status_soon(503)
    assert status_soon(200)


def test_requests_that_wait_share_a_batch():
    sizes = []

    async def ask():
        batcher = Batcher(lambda pixels: sizes.append(len(pixels)) or pixels * 2, size=4)
        return await asyncio.gather(*(batcher.outputs(np.array([n])) for n in range(6)))

    with ThreadPoolExecutor(1) as thread:
        assert np.ravel(thread.submit(asyncio.run, ask()).result()).tolist() == [0, 2, 4, 6, 8, 10]
    assert sizes == [4, 2]


def test_each_dropped_file_gets_its_name_preview_and_result_or_error(url, visit):
    page = visit(url, failing_requests=True)
    files = {"a.png": encoded(picture("green", 5)), "b.tif": encoded(picture("red", 5), "TIFF")}
    dropped = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files)
                transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [[name, list(content)] for name, content in (files | {"c.txt": b"text"}).items()],
    )
    page.dispatch_event("label", "drop", {"dataTransfer": dropped})

    expect(page.locator("article h2")).to_have_text(["green", "red"])
    expect(page.locator("article img")).to_have_count(2)
    expect(page.locator("article.failed")).to_contain_text("c.txt cannot be read")
    assert "b.tif" in page.inner_text("article >> nth=1")
    assert page.locator("#classes li").all_text_contents() == ["blue", "green", "red"]
    assert page.text_content("#curl").endswith(f"{url}/predict")


def test_a_file_can_be_picked_twice_and_tried_again_after_a_cut(url, visit):
    page = visit(url, failing_requests=True)
    picture("red", 0).save("a.png")
    page.set_input_files("input", "a.png")
    expect(page.locator("article h2")).to_have_count(1)
    assert page.input_value("input") == ""

    page.route("**/predict", lambda route: route.abort())
    page.set_input_files("input", "a.png")
    expect(page.locator(".failed")).to_contain_text("cannot be reached")
    page.unroute("**/predict")
    page.click("text=Try again")
    expect(page.locator("article h2")).to_have_text(["red", "red"])


def test_an_unlikely_prediction_has_its_bar_and_reason_and_stays_text(url, visit):
    shares = dict.fromkeys("abcdef", 0.16) | {"<b>x": 0.04}
    answer = {"label": "<b>x", "likeliest": "a", "confidence": 0.04, "probabilities": shares}
    page = visit(url)
    page.route("**/predict", lambda route: route.fulfill(json=[answer]))
    picture("red", 0).save("a.png")
    page.set_input_files("input", "a.png")

    expect(page.locator("article h2")).to_have_text("<b>x")
    assert "<b>x" in page.inner_text("li.predicted")
    assert "“a” is likelier" in page.inner_text(".why")


def test_a_port_in_use_is_named(finished_run, url):
    with pytest.raises(regraft.InputError, match="another `port`"):
        regraft.serve(finished_run, port=httpx.URL(url).port)
