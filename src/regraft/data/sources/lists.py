"""Lists of images, with no header: a path on each line, and perhaps a label after it."""

import csv
import re
from collections import defaultdict
from pathlib import Path

from regraft.data.listing import Split
from regraft.data.sources.columns import Found, Table
from regraft.data.sources.grids import cell_text, check_size
from regraft.data.sources.tree import files_near, has_image_name, split_in_name, split_named
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.images.decoding import EXTENSIONS
from regraft.storage import read_text

SUFFIXES = ".txt", ".lst", ".list"

_ENDINGS = "|".join(re.escape(ending) for ending in sorted(EXTENSIONS))
_FILE_FIRST = re.compile(rf'"?(.*?(?:{_ENDINGS}))"?(?:(\s*[,;|]\s*|\s+)(.*))?', re.IGNORECASE)
_FILE_LAST = re.compile(r"((?:[\d.]+\t)+)([^\t]+)")  # MXNet: an index, the labels, the path
_NUMBERS_LAST = re.compile(r"(.*?\S)((?:\s+-?\d{1,5})+)")
_NOT_A_CLASS = ("", ".", "images", "image", "img", "imgs", "data")


def find_lists(folder: Path) -> list[Path]:
    """Those that are named for a split, and whose lines look like paths or ids."""
    files = [file for file in files_near(folder, SUFFIXES, depth=1) if _split_of(file)]
    if any(split_in_name(file.stem) == Split.TRAIN for file in files):
        files = [file for file in files if split_in_name(file.stem)]
    return list(filter(is_list, files))


def list_tables(files: list[Path], root: Path, _: object) -> list[Found]:
    """Where the labels are numbers, and each has one folder, the folders name the classes."""
    tables = {file: _table_of_list(file) for file in files}
    rows = [row for table in tables.values() for row in table.rows]
    folders = defaultdict(set)
    for path, label, *_ in rows:
        folders[label].add(_folder_of(path))
    names = {label: min(found) for label, found in folders.items() if len(found) == 1}
    is_named = len(set(names.values()) - {""}) == len(folders) > 1
    if is_named and all(label.isdecimal() for label in names):
        for row in rows:
            row[1] = names[row[1]]
    return [(table, root, _split_of(file)) for file, table in tables.items()]


def _table_of_list(file: Path) -> Table:
    check_size(file, file.stat().st_size)
    lines = enumerate(map(str.strip, read_text(file).splitlines()), start=1)
    parsed = {number: parse_line(line) for number, line in lines if line and line[0] != "#"}
    counts = {len(values) for _, values in parsed.values()}
    is_multi_hot = {value for _, values in parsed.values() for value in values} <= {"0", "1"}
    first = next(iter(parsed.values()), ("", []))[1]
    are_numbers = [bool(re.fullmatch(r"[-\d. ]+", value)) for value in first]
    if counts == {5} and are_numbers == [True] * 4 + [False]:  # as RetinaNet has them
        boxes = [[path, values[4], *values[:4]] for path, values in parsed.values()]
        header = ["image", "label", "xmin", "ymin", "xmax", "ymax"]
        return Table(str(file), header, list(parsed), boxes, about="a list of boxes")
    if len(first) >= 5 and all(are_numbers) and not is_multi_hot and min(counts) >= 5:
        raise InputError(f"Which number in {file} is the label? Make it a table, with a header.")
    takes_first = len(counts) == 1 and min(counts) > 1 and any(are_numbers) and not is_multi_hot
    if takes_first:
        emit(Note(f"{file}: the label is the first of the {min(counts)} values after each image."))

    def label(path: str, values: list[str]) -> str:
        if counts == {0}:
            return _folder_of(path)
        return cell_text(values) if len(values) > 1 and not takes_first else "".join(values[:1])

    rows = [[path, label(path, values)] for path, values in parsed.values()]
    how = "from each image's folder" if counts == {0} else "from after each path"
    return Table(
        str(file), ["image", "label"], list(parsed), rows, about=f"a list, with labels {how}"
    )


def parse_line(line: str) -> tuple[str, list[str]]:
    """The path and the values after it. Spaces part only numbers, since names hold them too."""
    if (match := _FILE_LAST.fullmatch(line)) and has_image_name(match[2]):
        return match[2], [
            value.partition(".")[0] for value in match[1].split()[1:] or [match[1].strip()]
        ]
    if match := _FILE_FIRST.fullmatch(line):
        path, mark, rest = match[1], match[2] or "", match[3] or ""
        separator = mark.strip() or ("," if re.match(r"(\d+,){4}", rest) else "\t")
    elif "\t" in line:
        path, separator, rest = line.partition("\t")
    elif match := _NUMBERS_LAST.fullmatch(line):
        return match[1], match[2].split()
    else:
        path, separator, rest = (line, "\t", "") if "/" in line else line.partition(" ")
        separator = "\t"
    if re.fullmatch(r"[-\d.\s]+", rest):
        return path, rest.split()
    try:
        values = next(csv.reader([rest], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        raise InputError(f'The line that starts "{line[:80]}" is too long.') from None
    return path, [value.strip() for value in values if value.strip()]


def is_list(file: Path) -> bool:
    """And not a log or a note, which may be named `training.txt` too."""
    lines = _first_lines(file)
    if any(_FILE_FIRST.fullmatch(line) for line in lines[:1]):
        return True
    are_ids = all(re.fullmatch(r"\S*/[^:=]*|\S+(\s+\d+)+|\d+\s.+", line) for line in lines)
    return bool(lines) and are_ids and file.suffix.lower() in SUFFIXES


def _split_of(file: Path) -> Split:
    return Split.TRAIN if "trainval" in file.stem.lower() else split_in_name(file.stem)


def _first_lines(file: Path) -> list[str]:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        lines = map(str.strip, stream.read(4000).splitlines()[:10])
    return [line for line in lines if line and line[0] != "#"]


def _folder_of(path: str) -> str:
    folders = path.replace("\\", "/").split("/")[:-1]
    folders = [name for name in folders if name.lower() not in _NOT_A_CLASS]
    return folders[-1] if folders and not split_named(folders[-1]) else ""
