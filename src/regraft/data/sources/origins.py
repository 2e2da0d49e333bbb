"""Groups that the data states by itself: the boxes of one image, and the images of one patient."""

import io
import os
from contextlib import suppress
from dataclasses import replace

from regraft.data.items import Crop, InMemory, Item, download
from regraft.data.listing import Listing
from regraft.data.sources.tables import BOX_MARK
from regraft.data.sources.tree import may_be_dicom
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.images.dicom import is_dicom, patient_of
from regraft.parallel import thread_map
from regraft.storage import key_of


def grouped_by_origin(listing: Listing) -> Listing:
    """For the images that are in no group of the user's."""
    if not len(listing) or isinstance(listing.items[0], InMemory):
        return listing
    groups = list(listing.groups or [""] * len(listing))
    dicom, first = {}, listing.items[0]
    if first.is_in_sequence and not isinstance(first, Crop) and not _patient(first):
        return listing  # cells have no endings, and reading them all would double the work
    for row, path in enumerate(listing.paths):
        if groups[row]:
            continue
        path, is_box, _ = path.rpartition(BOX_MARK) if BOX_MARK in path else (path, "", "")
        if is_box and isinstance(item := listing.items[row], Crop):
            with suppress(OSError):  # with its size, a name is not another data set's too
                groups[row] = f"{'/'.join(path.split(os.sep)[-2:])}, {item.stored_bytes()} bytes"
        if may_be_dicom(path):
            dicom[row] = item.whole if isinstance(item := listing.items[row], Crop) else item

    download(dicom.values())
    patients = dict(zip(dicom, thread_map(_patient, dicom.values()), strict=True))
    count = len(set(patients.values()) - {""})
    if count > 1:
        emit(Note(f"DICOM: the images of each of {count:,} patients are kept together."))
        groups = [patients.get(row) or group for row, group in enumerate(groups)]
    elif count:
        emit(Note("DICOM: all files have the same patient id, so it is not used for groups."))
    return replace(listing, groups=groups) if any(groups) else listing


def _patient(item: Item) -> str:
    """A digest of the id, since a run keeps the names of its groups."""
    try:
        content = item.peek()
        if not isinstance(content, str | bytes):
            return ""
        with io.BytesIO(content) if isinstance(content, bytes) else open(content, "rb") as stream:
            patient = patient_of(stream) if is_dicom(stream) else ""
    except Exception as error:  # the scan names a damaged file
        if type(error) is InputError:  # but the extra may be missing
            raise
        return ""
    return patient and key_of("patient", patient)
