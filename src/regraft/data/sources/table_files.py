"""Files of labels: finding them in a folder, and opening each as a Table."""

from pathlib import Path
from typing import NoReturn

from regraft.data.listing import Split
from regraft.data.sources import label_studio, lists
from regraft.data.sources.columns import Found, Table, find_table
from regraft.data.sources.grids import SUFFIXES, TEXT_SUFFIXES, grid_of_json, read_json, readings
from regraft.data.sources.locating import images_root
from regraft.data.sources.tree import contents, split_in_name, split_named
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import setting
from regraft.recipe.schema import Data

_MOST_JSON_FILES = 10  # more are one for each image


def find_tables(path: Path) -> list[Path]:
    return [file for file in _table_files(path) if file.suffix.lower() != ".json"]


def find_json_tables(path: Path) -> list[Path]:
    files = [file for file in _table_files(path) if file.suffix.lower() == ".json"]
    return files if len(files) <= _MOST_JSON_FILES else []


def _table_files(path: Path) -> list[Path]:
    """The file itself; or those in a folder, and in its split folders."""
    if path.is_file():
        return [path] if path.suffix.lower() in (*SUFFIXES, *lists.SUFFIXES) else []
    folders = [path, *(child for child in contents(path).folders if split_named(child.name))]
    files = (Path(file) for folder in folders for file in contents(folder).others)
    return list(filter(_may_hold_labels, files))


def tables_of_files(files: list[Path], root: Path, settings: Data) -> list[Found]:
    found: list[Found] = []
    for file in files:
        tables = _tables_at(file, settings)
        if not tables and file.suffix.lower() != ".json":
            emit(Note(f"Not using {file}: no header in it names an image column."))
        inside = split_named(file.parent.name) if file.parent != root else Split.NONE
        found += [(table, images_root(file), inside or split) for table, split in tables]
    return found


def no_header(name: str) -> NoReturn:
    raise InputError(
        f"{name} has no header row that names an image column and a label column, such as "
        f'"image,label". Add one, or name the column with {setting("data.image_column", "NAME")}.'
    )


def _tables_at(path: Path, settings: Data) -> list[tuple[Table, Split]]:
    """One table, or one for each sheet of a workbook."""
    suffix, split = path.suffix.lower(), split_in_name(path.stem)
    if suffix == ".json":
        if label_studio.is_tasks(document := read_json(path)):
            return [(label_studio.table_of_tasks(path, document, settings), split)]
        table = find_table(str(path), grid_of_json(document), settings)
        return [(label_studio.tidied(table), split)] if table else []

    found: dict[str, tuple[Table, Split]] = {}
    for sheet, grid in readings(path) if suffix in SUFFIXES else ():
        name = f"{path}, sheet {sheet}" if sheet else str(path)
        if name not in found and (table := find_table(name, grid, settings)):
            found[name] = label_studio.tidied(table), split_in_name(sheet) or split
    if not found and suffix in (*TEXT_SUFFIXES, *lists.SUFFIXES) and lists.is_list(path):
        return [(table, split) for table, *_ in lists.list_tables([path], path.parent, settings)]
    return list(found.values())


def _may_hold_labels(path: Path) -> bool:
    is_table = path.suffix.lower() in SUFFIXES and path.suffix.lower() != ".txt"
    return is_table and "submission" not in path.name.lower() and not path.name.startswith("~$")
