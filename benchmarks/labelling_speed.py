"""How soon does `regraft label` begin and answer, and does it lose a label when it is killed?

    python benchmarks/labelling_speed.py CLASS_FOLDERS [--images 20000]

The cache starts empty. More images than the folders have are made by turning, mirroring and
cropping them. A page's time is from sending an action to having the next page.
"""

import argparse
import random
import statistics
import tempfile
import threading
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import httpx
import psutil
from PIL import Image

from label_client import actions_on, heap_of, next_page, started, users_labels, wait_until_read
from timing import print_heading, print_row

PAGES, KILLS = 16, 20


def enlarged(truth, folder, images):
    draw, originals = random.Random(0), cycle(list(truth))
    while len(truth) < images:
        image = Image.open(folder / (path := next(originals))).convert("RGB")
        left, top = (draw.randrange(side // 4) for side in image.size)
        part = image.crop((left, top, left + image.width * 3 // 4, top + image.height * 3 // 4))
        part.transpose(draw.randrange(7)).save(
            folder / (name := f"heap/{draw.getrandbits(48):x}.jpg")
        )
        truth[name] = truth[path]
    return truth


def page_seconds(client, truth):
    page = next_page(client, 0)
    for turn in range(1, PAGES + 1):
        edits = [edit for action in actions_on(page, truth) for edit in action]
        start = time.perf_counter()
        client.post("/api/edits", json=edits).raise_for_status()
        page = next_page(client, turn)
        without_images = time.perf_counter() - start
        for tile in page["tiles"]:
            client.get(f"/images/{tile['id']}").raise_for_status()
        yield without_images, time.perf_counter() - start


def watch_memory(process, peak):
    with suppress(psutil.Error):
        while family := [process, *process.children(recursive=True)]:
            peak[0] = max(peak[0], sum(one.memory_info().rss for one in family))
            time.sleep(0.2)


def timings(folder, truth, cache):
    start, peak = time.perf_counter(), [0]
    with started(folder, REGRAFT_CACHE=cache) as (client, process):
        threading.Thread(target=watch_memory, args=(psutil.Process(process.pid), peak)).start()
        yield "The page opens", f"{time.perf_counter() - start:.1f} s"
        while not next_page(client, 0)["tiles"]:
            time.sleep(0.25)
        yield "The first group", f"{time.perf_counter() - start:.1f} s"

        def pages():
            both = zip(*page_seconds(client, truth), strict=True)
            return "; with thumbnails ".join(
                f"{statistics.median(seconds):.2f} s (at most {max(seconds):.2f})"
                for seconds in both
            )

        while client.get("/api/status").json()["unread"] > 0.75 * len(truth):
            time.sleep(0.5)
        yield "A page, while images are being read", pages()
        wait_until_read(client)
        yield "All are read", f"{time.perf_counter() - start:.0f} s"
        yield "A page, after that", pages()
        yield "Peak memory, with helper processes", f"{peak[0] / 1e9:.2f} GB"


def lost_by_kills(folder, truth, cache):
    (folder / "labels.csv").unlink()
    draw, acknowledged, lost = random.Random(0), {}, set()
    for _ in range(KILLS):
        with started(folder, REGRAFT_CACHE=cache) as (client, process), suppress(httpx.HTTPError):
            threading.Timer(draw.uniform(0.2, 3), process.kill).start()
            while page := client.post("/api/page", json={"kind": "check"}).json():
                paths = {tile["id"]: tile["path"] for tile in page["tiles"]}
                for edits in actions_on(page, truth):
                    client.post("/api/edits", json=edits).raise_for_status()
                    acknowledged |= {paths[e["id"]]: e["after"]["labels"][0] for e in edits}
        saved = users_labels(folder) if acknowledged else {}
        lost |= acknowledged.items() - saved.items()
    return f"{len(lost)} of {len(acknowledged):,}"


def main(classes, images):
    with tempfile.TemporaryDirectory() as scratch:
        truth = enlarged(heap_of(classes, folder := Path(scratch)), folder, images)
        print_heading(f"{len(truth):,} images", "Measured")
        for row in timings(folder, truth, cache := f"{scratch}/cache"):
            print_row(*row)
        print_row(f"Labels lost by {KILLS} kills", lost_by_kills(folder, truth, cache))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("classes", type=Path)
    parser.add_argument("--images", type=int, default=0)
    main(**vars(parser.parse_args()))
