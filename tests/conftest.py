import http.server
import os
import shutil
import threading
from functools import partial

import pytest
from hypothesis import settings

import regraft
from pictures import write_splits

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

WITHOUT_PLOT_FILES = "exporting", "networks", "planning", "probing", "scoring", "training"


@pytest.fixture(scope="session", autouse=True)
def _session_cache(tmp_path_factory):
    os.environ["REGRAFT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _own_cache_and_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("REGRAFT_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))


@pytest.fixture(autouse=True)
def _no_plot_files(request, monkeypatch):
    """Drawing them takes a tenth of a small run. The tests of other packages still do it."""
    if request.path.parent.name in WITHOUT_PLOT_FILES:
        monkeypatch.setattr("regraft.report.figures.Figure.save", lambda *_: None)


def _saved_timm_model(name, folder):
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    model = timm.create_model(name)
    for module in model.modules():  # timm zeroes these, which would hide whole branches
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(module.weight)
    save_for_hf(model, folder, safe_serialization=True)
    return str(folder)


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    """A real timm ResNet with random weights, as a local folder."""
    return _saved_timm_model("test_resnet", tmp_path_factory.mktemp("resnet"))


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    return _saved_timm_model("test_vit", tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="session")
def plain_vit(tmp_path_factory):
    """One whose name gives its patch size, as those of published transformers do."""
    return _saved_timm_model("vit_tiny_patch16_224", tmp_path_factory.mktemp("plain-vit"))


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes with 20 training and 6 test pictures each. Read only."""
    return write_splits(tmp_path_factory.mktemp("data") / "photos", train=20, test=6)


@pytest.fixture(scope="session")
def fit(tiny_resnet):
    """`regraft.fit`, small and quiet."""
    return partial(regraft.fit, model=tiny_resnet, size=32, progress=False, device="cpu")


@pytest.fixture(scope="session")
def finished_run(_session_cache, fit, photos, tmp_path_factory):
    """Read only."""
    return fit(photos, out=tmp_path_factory.mktemp("runs") / "photos")


@pytest.fixture
def events():
    from regraft.events import listening

    seen = []
    with listening(seen.append):
        yield seen


@pytest.fixture
def serving():
    """Start an HTTP server on loopback for a handler class; gives its address."""
    servers = []

    def start(handler):
        servers.append(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="session")
def default_weights():
    from regraft.networks.registry import find_model, published_weights
    from regraft.recipe.schema import DEFAULT_MODEL

    try:
        published_weights(find_model(DEFAULT_MODEL))
    except regraft.InputError:
        pytest.skip("the default weights cannot be downloaded here")


@pytest.fixture
def visit():
    """Open an address in headless Chromium. A console error or an outside request fails."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not installed")
    faults = []

    def open_page(url, failing_requests=False, **options):
        page = browser.new_page(**options)
        own = (url, "data:", "blob:")
        if not failing_requests:
            page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", faults.append)
        page.on(
            "request", lambda request: request.url.startswith(own) or faults.append(request.url)
        )
        page.goto(url)
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield open_page
        browser.close()
    assert faults == []


@pytest.fixture(scope="session")
def exported_file(finished_run, tmp_path_factory):
    """`finished_run` as ONNX. Read only."""
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    regraft.export(finished_run, out=path, progress=False)
    return path
