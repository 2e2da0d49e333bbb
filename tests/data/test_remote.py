"""Data at a URL, from a real S3 server on loopback."""

import gzip
import http.server
import shutil
import threading
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

import regraft
from pictures import encoded, picture
from regraft.data.scan import scan
from regraft.data.sources import read_source, remote
from regraft.images.framing import Framing
from regraft.recipe.schema import Data

KEY, SECRET = "AKIAEXAMPLEKEY", "very/secret"


class S3:
    """moto keeps its buckets when its server is stopped."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app

        self.app, self.port, self.reads = DomainDispatcherApplication(create_backend_app), 0, []
        self.start()

    def start(self):
        from werkzeug.serving import make_server

        def counting(request, respond):
            if request["REQUEST_METHOD"] == "GET" and not request["QUERY_STRING"]:
                self.reads.append(request["PATH_INFO"])
            return self.app(request, respond)

        self.server = make_server("127.0.0.1", self.port, counting, threaded=True)
        self.port = self.server.server_port
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()


@pytest.fixture
def s3(monkeypatch):
    from moto.s3.models import s3_backends

    server = S3()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    backend = s3_backends["123456789012"]["aws"]
    backend.create_bucket("bucket", "us-east-1")
    server.put = partial(backend.put_object, "bucket")
    server.delete = partial(backend.delete_object, "bucket")
    yield server
    server.stop()
    backend.reset()


def upload(s3, folder, prefix="photos"):
    for path in folder.rglob("*.png"):
        s3.put(f"{prefix}/{path.relative_to(folder).as_posix()}", path.read_bytes())


def test_fit_reads_each_image_once_and_keeps_no_credentials(s3, fit, photos, finished_run, events):
    upload(s3, photos)
    run = fit("s3://bucket/photos/")
    assert run.metrics.per_class == finished_run.metrics.per_class
    assert len(s3.reads) == len(set(s3.reads)) == 78

    s3.put("photos/train/red/red0.png", encoded(picture("red", 999)))
    fit("s3://bucket/photos", size=40)
    assert s3.reads[78:] == ["/bucket/photos/train/red/red0.png"]

    files = [path.read_bytes() for path in run.folder.rglob("*.*")]
    catalog = gzip.decompress((run.folder / "catalog.json.gz").read_bytes())
    written = b"".join([*files, catalog, repr(events).encode()])
    assert b"s3://bucket/photos/test/red/" in catalog
    assert not any(text.encode() in written for text in (KEY, SECRET, "datasets/"))


@pytest.mark.slow
def test_a_long_listing_a_restart_and_a_missing_key(s3):
    content = encoded(picture("red", 0))
    for number in range(1010):
        s3.put(f"many/{'ab'[number % 2]}/{number}.png", content)
    s3.put("many/a/../../../outside.csv", b"")
    listing = read_source("s3://bucket/many")
    assert listing.counts().tolist() == [505, 505]

    s3.delete("many/a/0.png")
    s3.stop()
    threading.Timer(1, s3.start).start()
    scanned = scan(listing.take(range(0, 1010, 101)), Framing(8, 8))
    assert len(scanned.listing) == 9
    assert [(one.path, one.reason) for one in scanned.listing.skipped] == [
        ("s3://bucket/many/a/0.png", "it is no longer there")
    ]


def test_tables_and_shards_at_a_url(s3, photos):
    upload(s3, photos / "test")
    paths = sorted(photos.glob("test/*/*"))
    expected, labels = [path.read_bytes() for path in paths], [p.parent.name for p in paths]
    Path("a.csv").write_text(
        "\n".join(["image,label", *(f"{p.name},{p.parent.name}" for p in paths)])
    )
    parquet.write_table(pa.table({"image": expected, "label": labels}), "a.parquet")
    shutil.make_archive("a", "zip", photos / "test")
    for name in ("a.csv", "shards/a.parquet", "a.zip"):
        s3.put(name, Path(Path(name).name).read_bytes())

    sources = [(f"s3://bucket/{name}", Data()) for name in ("a.csv", "shards", "a.zip")]
    for source in [*sources, ("a.csv", Data(images="s3://bucket/photos"))]:
        listing = read_source(*source)
        regraft.cache(clear=True)
        assert [item.read() for item in listing.items] == expected
        assert listing.paths[0].startswith("s3://bucket/")


def test_what_cannot_be_read_says_why(s3, monkeypatch):
    with pytest.raises(regraft.InputError, match='no folder or file "s3://bucket/nothing"'):
        read_source("s3://bucket/nothing")
    with pytest.raises(regraft.InputError, match="Leave credentials out") as found:
        read_source(f"s3://{KEY}:{SECRET}@bucket/photos")
    assert SECRET not in str(found.value)

    monkeypatch.setattr("moto.settings.INITIAL_NO_AUTH_ACTION_COUNT", 0)
    with pytest.raises(regraft.InputError, match=r"refused.*Check the credentials"):
        read_source("s3://bucket/photos")

    monkeypatch.setattr(remote, "_WAITS", (0,))
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    s3.stop()
    with pytest.raises(regraft.RegraftError, match="after 2 tries"):
        read_source("s3://bucket/photos")


def test_a_signed_url_is_read_and_not_kept(serving, photos):
    shutil.make_archive("photos", "zip", photos)
    address = serving(partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd()))
    listing = read_source(f"{address}/photos.zip?signature=abc")
    assert (len(listing), listing.source) == (78, f"{address}/photos.zip")
    assert "abc" not in listing.paths[0]
    for source in [(address.replace("//", "//token@"),), (photos, Data(images=f"{address}?s=1"))]:
        with pytest.raises(regraft.InputError, match="Leave credentials out"):
            read_source(*source)
