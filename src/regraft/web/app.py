"""The routes."""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any

import numpy as np
from fastapi import FastAPI, File, HTTPException, Query, UploadFile
from fastapi.responses import HTMLResponse, JSONResponse, Response
from PIL.Image import DecompressionBombError
from pydantic import BaseModel
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.staticfiles import StaticFiles

from regraft.errors import InputError
from regraft.images.decoding import opened
from regraft.inference.batches import batch_size
from regraft.inference.predictor import Predictor, describe
from regraft.inference.spec import ModelSpec
from regraft.parallel import cores
from regraft.web import limits
from regraft.web.batching import Batcher
from regraft.web.counts import RunningCounts, Stats
from regraft.web.previews import preview

_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The form is malformed."},
    413: {"description": "The request, the number of files or an image is too large."},
    422: {"description": "A file is missing, or is not an image."},
    503: {"description": "Too many requests are in progress."},
}


_ONE_LARGE_PICTURE = threading.Lock()
_PREVIEW_SIDE = 400


class Answer(BaseModel):
    """A single-label model gives `label`, null when unsure; a multi-label one gives `labels`.

    An image whose `novelty` is over 1 is unlike the training images: it is `unknown`, and has no
    label.
    """

    path: str
    label: str | None = None
    labels: list[str] | None = None
    likeliest: str
    unknown: bool
    novelty: float | None
    confidence: float
    probabilities: dict[str, float]


def create_app(predictor: Predictor, hosts: list[str] | None = None) -> FastAPI:
    """With `hosts`, a request for any other name is refused, as a rebound domain would send."""
    spec = predictor.spec
    batcher = Batcher(predictor.compute, batch_size(spec.framing))
    counts = RunningCounts(spec.task.unknown_rate)
    decoders = ThreadPoolExecutor(cores())
    page = files("regraft.web").joinpath("static", "predict.html").read_text(encoding="utf-8")

    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(title="Regraft", version=version("regraft"), docs_url=None, redoc_url=None)
    app.add_middleware(limits.Limits)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    app.mount("/static", StaticFiles(packages=[("regraft.web", "static")]))

    @app.post("/predict", response_model=list[Answer], responses=_REFUSALS)
    async def predict(
        file: Annotated[list[UploadFile], File(description="One or more images.")],
        top: Annotated[
            int | None, Query(ge=1, description="Give only so many probabilities.")
        ] = None,
    ) -> JSONResponse:
        """One answer for each uploaded file, in order."""
        if len(file) > limits.MAX_FILES:
            raise HTTPException(413, f"Send at most {limits.MAX_FILES} files in one request.")

        loop = asyncio.get_running_loop()
        framed = [await loop.run_in_executor(decoders, _read, one, spec.framing) for one in file]
        outputs = await asyncio.gather(*map(batcher.outputs, framed))
        answers = zip(file, predictor.answers(np.stack(outputs)), strict=True)
        predictions = [describe(spec, one.filename, *answer, top) for one, answer in answers]
        for prediction in predictions:
            counts.add(prediction.unknown)
        return JSONResponse([prediction.as_json() for prediction in predictions])

    @app.post("/preview", include_in_schema=False)
    async def show(file: UploadFile) -> Response:
        shrink = partial(preview, side=_PREVIEW_SIDE, levels=spec.framing.levels)
        content = await asyncio.get_running_loop().run_in_executor(decoders, _read, file, shrink)
        return Response(content, media_type="image/jpeg")

    @app.get("/stats")
    async def stats() -> Stats:
        """How many images were answered, and how many of them were unknown."""
        return counts.stats()

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/model")
    async def model() -> ModelSpec:
        """The classes, task, framing and architecture."""
        return spec

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page)

    return app


def _read[Decoded](upload: UploadFile, decode: Callable[[bytes], Decoded]) -> Decoded:
    content = upload.file.read()
    try:
        with opened(content) as found:
            bands = found.raster.bands if found.raster else 1
            pixels, reduces = math.prod(found.size) * math.ceil(bands / 4), found.is_jpeg
        if pixels > limits.MAX_PIXELS:
            raise HTTPException(413, f"{upload.filename} has over {limits.MAX_PIXELS:,} pixels.")
        with _ONE_LARGE_PICTURE if pixels > limits.LARGE_PIXELS and not reduces else nullcontext():
            return decode(content)
    except InputError as error:
        too_large = isinstance(error.__cause__, DecompressionBombError)
        raise HTTPException(
            413 if too_large else 422, f"{upload.filename} cannot be read: {error}."
        ) from None
