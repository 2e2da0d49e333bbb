"""The routes of the labelling app."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Annotated, Literal

from fastapi import Body, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.staticfiles import StaticFiles

from regraft.data.sources.cells import LabelSet
from regraft.data.sources.label_table import cell_of
from regraft.errors import DiskFull, InputError
from regraft.images.levels import Levels
from regraft.labelling.knowledge import Estimate
from regraft.labelling.label_file import Decision, UnreadableTable
from regraft.labelling.pages import Kind, Pages
from regraft.labelling.session import Edit, Session, Tally
from regraft.web import limits
from regraft.web.previews import preview
from regraft.web.same_origin import SameOrigin

_SIDES = {"small": 320, "large": 2000}


@dataclass(frozen=True)
class Status:
    table: str
    is_written: bool
    tally: Tally
    unread: int
    multi_label: bool
    estimate: Estimate | None
    put_back: int


@dataclass(frozen=True)
class Wish:
    """`about` is an image's id for a page of similar ones, or a name for a page of a class."""

    kind: Kind | Literal["next"] = "next"
    about: str | None = None
    turn: int = 0
    skipped: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tile:
    id: str
    path: str
    decision: Decision | None
    suggestion: LabelSet
    suggested: str  # the same, as a Decision has it


@dataclass(frozen=True)
class Shown:
    kind: Kind
    tiles: list[Tile]
    status: Status


@dataclass(frozen=True)
class Saved:
    edits: list[Edit]
    status: Status


def create_app(session: Session, levels: Levels, hosts: list[str] | None) -> FastAPI:
    home = files("regraft.web").joinpath("static", "label.html").read_text(encoding="utf-8")
    app = FastAPI(title="Regraft labelling", docs_url=None, redoc_url=None)
    app.add_middleware(limits.Limits)
    app.add_middleware(SameOrigin)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    app.add_exception_handler(InputError, _refusal)
    app.add_exception_handler(OSError, _refusal)
    app.mount("/static", StaticFiles(packages=[("regraft.web", "static")]))

    @app.get("/")
    def page() -> HTMLResponse:
        return HTMLResponse(home)

    @app.get("/api/status")
    def status() -> Status:
        session.sync()
        return _status(session)

    @app.post("/api/page")
    def show(wish: Wish) -> Shown:
        return _shown(session, wish)

    @app.post("/api/edits")
    def edit(edits: list[Edit], again: bool = False) -> Saved:
        """It answers once the table on disk has them."""
        return Saved(session.edit(edits, again), _status(session))

    @app.post("/api/rename")
    def rename(old: Annotated[str, Body()], new: Annotated[str, Body()]) -> Saved:
        return Saved(session.rename(old, new), _status(session))

    @app.get("/images/{id}")
    def image(id: str, size: Literal["small", "large"] = "small") -> Response:
        path = session.table.image(session.keys[_row(session, id)])
        return Response(preview(path, _SIDES[size], levels), media_type="image/jpeg")

    return app


def _status(session: Session) -> Status:
    known = session.known
    unread = int((~known.points.ready & ~known.unreadable).sum())
    table, task = session.table, known.task
    return Status(
        table.path.name,
        table.path.exists(),
        session.tally(),
        unread,
        task.multi_label,
        known.estimate,
        table.put_back,
    )


def _shown(session: Session, wish: Wish) -> Shown:
    known = session.known
    pages = Pages(known, session.mask_of(wish.skipped))
    match wish.kind:
        case "next":
            page = pages.next(wish.turn)
        case "similar":
            page = pages.similar(_row(session, wish.about))
        case "class":
            page = pages.of_class(wish.about)
        case kind:
            page = getattr(pages, kind)()
    tiles = [
        Tile(session.ids[row], session.keys[row], known.decisions[row], labels, cell_of(labels))
        for row, labels in zip(page.rows, page.suggestions, strict=True)
    ]
    return Shown(page.kind, tiles, _status(session))


def _row(session: Session, id: str | None) -> int:
    if id is None or id not in session.row_of:
        raise HTTPException(404, "There is no such image.")
    return session.row_of[id]


def _refusal(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, DiskFull):
        return JSONResponse({"detail": "The disk is full. Make room, and try again."}, 507)
    if isinstance(error, OSError):
        advice = "If a spreadsheet has it open, close that. Then try again."
        detail = f"The table cannot be written: {error.strerror or error}. {advice}"
        return JSONResponse({"detail": detail}, 503)
    return JSONResponse({"detail": str(error)}, 409 if isinstance(error, UnreadableTable) else 422)
