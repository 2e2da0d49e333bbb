import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import regraft
from pictures import picture, write_classes
from regraft import parallel
from regraft.data import cache
from regraft.data.cache import RowStore
from regraft.data.catalog import Catalog
from regraft.data.pixels import Pixels
from regraft.data.scan import scan, scanning_ahead
from regraft.data.shards import DIGEST
from regraft.data.sources import read_source
from regraft.events import Progress
from regraft.images.framing import Framing
from regraft.images.levels import AS_SHOWN
from regraft.storage import cache_root

FRAMING = Framing(16, 24)


def pixels_of(folder):
    scanned = scan(read_source(folder), FRAMING)
    return Pixels(
        Catalog(scanned.listing, scanned.digests, np.arange(len(scanned.digests))), FRAMING
    )


def assert_right_pixels(folder):
    expected = np.stack([FRAMING(path) for path in read_source(folder).paths])
    assert np.array_equal(pixels_of(folder)[np.arange(len(expected))], expected)


@pytest.fixture
def folder(tmp_path):
    return write_classes(tmp_path, {"red": 6, "blue": 6})


def test_rows_are_found_across_shards_in_any_order(monkeypatch):
    monkeypatch.setattr(cache, "_SHARD_ROWS", 3)
    store = RowStore("features", "test", np.int32, (2,))
    with store.writing(7) as writer:
        for n in range(7):
            writer.add(b"%032d" % n, np.array([n, -n], np.int32))

    found = store.find(np.array([b"%032d" % n for n in (6, 9, 1, 6, 3)], DIGEST))

    assert len(list(store.folder.iterdir())) == 3
    assert found.missing.tolist() == [False, True, False, False, False]
    assert found.take()[0][:, 1].tolist() == [-6, 0, -1, -6, -3]


def test_processes_give_what_threads_do(folder, monkeypatch):
    monkeypatch.setattr(parallel, "_PROCESSES_FROM", 1)
    assert_right_pixels(folder)


def test_only_new_and_changed_files_are_read_again(folder, events):
    assert_right_pixels(folder)
    changed = folder / "red" / "red0.png"
    before = changed.stat()
    picture("green", 0).save(changed)
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    picture("blue", 99).save(folder / "blue" / "new.png")

    events.clear()
    assert_right_pixels(folder)
    assert {event.total for event in events if isinstance(event, Progress)} == {2}


@pytest.mark.parametrize("length", [0, 100, 16 * 24 * 3 + 32 + 8, -1])
def test_a_shard_that_was_cut_short_is_ignored(folder, length):
    pixels_of(folder)
    for shard in cache_root().rglob("*.rows"):
        shard.write_bytes(shard.read_bytes()[:length])
    assert_right_pixels(folder)


def test_past_its_limit_the_cache_streams(folder, monkeypatch):
    monkeypatch.setenv("REGRAFT_CACHE_GB", "0.000005")
    assert_right_pixels(folder)
    assert 0 < regraft.cache().bytes["pixels"] <= 5000


def test_old_entries_make_room_for_new_ones(folder, monkeypatch):
    monkeypatch.setenv("REGRAFT_CACHE_GB", "0.00003")
    scan(read_source(folder), Framing(20, 20))
    (old,) = (cache_root() / "pixels").rglob("*.rows")
    os.utime(old, (0, 0))

    pixels_of(folder).cache(np.arange(12))

    assert not old.exists()
    assert regraft.cache().bytes["pixels"] > 12 * 16 * 24 * 3


def test_a_cache_that_cannot_be_written_only_costs_time(folder, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("REGRAFT_CACHE", "file/cache")
    assert_right_pixels(folder)


def test_a_streamed_file_that_changes_stops_the_run(folder, monkeypatch):
    monkeypatch.setenv("REGRAFT_CACHE_GB", "0")
    pixels = pixels_of(folder)
    picture("green", 0).save(folder / "blue" / "blue0.png")
    with pytest.raises(regraft.RegraftError, match=r"blue0\.png changed"):
        pixels[np.arange(3)]


def test_clearing_spares_what_is_not_regrafts(folder):
    pixels_of(folder)
    mine = cache_root() / "datasets" / "mine"
    mine.mkdir(parents=True)

    assert sum(regraft.cache(clear=True).bytes.values()) == 0
    assert mine.exists()


def test_records_that_were_scanned_ahead_are_those_of_the_scan(folder, events, monkeypatch):
    (folder / "red" / "broken.png").write_bytes(b"not an image")
    listing = read_source(folder)
    expected = scan(listing, FRAMING)
    cache.clear_cache()
    kill = subprocess.Popen.kill
    monkeypatch.setattr(subprocess.Popen, "kill", lambda helper: (helper.wait(), kill(helper)))
    monkeypatch.setattr("regraft.data.scan._AHEAD_FEWEST", 4)
    monkeypatch.setattr("regraft.data.scan.cores", lambda: 3)

    with scanning_ahead(listing, 0, AS_SHOWN):
        events.clear()
    scanned = scan(listing, Framing(8, 8))

    assert scanned.records.tobytes() == expected.records.tobytes()
    assert scanned.listing.skipped == expected.listing.skipped != ()
    assert {event.total for event in events if isinstance(event, Progress)} == {1}
