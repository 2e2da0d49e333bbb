"""`label`: labelling images in a browser, with a model's help."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from regraft import options
from regraft.data.lineage import Lineage
from regraft.data.listing import Listing
from regraft.display.progress import showing_progress
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.images.levels import Levels
from regraft.labelling.images import gather, with_groups
from regraft.labelling.label_file import opened_table
from regraft.labelling.session import Session, Tally
from regraft.options import Option, documented
from regraft.runs import steps
from regraft.runs.labelling import read_images
from regraft.runs.request import Request
from regraft.storage import PathLike
from regraft.web.listening import listen, local_names, require_extra, running, url_of

_HOST = "127.0.0.1"


@documented
def label(
    data: Annotated[
        PathLike, Option("DATA", "A folder of images; or class folders or a table, to correct.")
    ],
    *,
    out: Annotated[
        PathLike, Option("FILE", "The .csv table of labels. If it exists, labelling goes on.")
    ] = "labels.csv",
    port: Annotated[int, Option("N", "0 takes any that is free.")] = 8000,
    ignore_labels: Annotated[
        bool, Option("", "Start without the labels that folders or a table give.")
    ] = False,
    model: Annotated[
        PathLike | None,
        Option(
            "NAME",
            "The backbone: a timm name, or a folder that timm saved.",
            key="model.name",
            to_setting=os.fspath,
        ),
    ] = None,
    size: options.Size = None,
    labels: options.Labels = None,
    group: options.Group = None,
    settings: options.Settings = None,
    device: options.Device = None,
    progress: bool = True,
) -> Tally:
    """Label images, or correct their labels, in a browser and with a model's help.

    It runs until it is stopped, and only this machine can reach it. Each action is saved at once
    to `out`, which `fit` reads. The images are never moved or changed.
    """
    recipe = Request.of(label, locals()).recipe().changed(plan_stages=False)
    require_extra("Labelling")
    from regraft.web.labelling import create_app

    folder = Path(data).expanduser()
    with showing_progress(progress), opened_table(out) as table, listen(_HOST, port) as listener:
        session = Session(table, gather(folder, table, recipe.data, ignore_labels))
        listing = Listing.unlabelled(folder.name, list(map(table.image, session.keys)))
        listing = with_groups(listing, table, session.keys)
        recipe = steps.choose_levels(recipe, listing, Lineage())
        levels = Levels(recipe.input.value_range, recipe.input.bands)
        app = create_app(session, levels, local_names(listener, _HOST))

        with running(app, listener), suppress(KeyboardInterrupt):
            emit(Note(f"Label {len(listing):,} images at {url_of(listener)} (Ctrl-C stops it)"))
            read_images(session, listing, recipe, device)
            while True:
                time.sleep(1)
                with suppress(InputError, OSError):  # the page says so
                    session.sync()
        session.sync()
    return session.tally()
