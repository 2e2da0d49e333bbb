"""Readable names for classes whose labels are numbers or codes."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from regraft.data.listing import Classes, class_key
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.storage import read_text


def named(classes: Classes, names: Mapping[str, str]) -> Classes:
    """Rename the classes that `names` has. A name that two labels share gains the label."""
    uses = Counter([*names.values(), *(key for key in classes.keys if key not in names)])
    unique = {key: name if uses[name] == 1 else f"{name} ({key})" for key, name in names.items()}
    return Classes(classes.keys, tuple(map(unique.get, classes.keys, classes.names, strict=True)))


def read_class_names(path: Path, classes: Classes) -> dict[str, str]:
    """Read a JSON object from label to name, `imagenet_class_index.json`, or a list of names.

    A list is JSON or one name a line, and names the labels 0, 1, 2… or 1, 2, 3…. A line may
    also give a label and then its name, as in a CSV file or `LOC_synset_mapping.txt`.
    """
    text = read_text(path)
    try:
        found = json.loads(text) if path.suffix.lower() == ".json" else text.splitlines()
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None

    if isinstance(found, dict):
        pairs = [_pair(key, value) for key, value in found.items()]
    elif isinstance(found, list) and all(isinstance(line, str) for line in found):
        pairs = _pairs_of_list(
            [str(line).strip() for line in found if str(line).strip()], classes, path
        )
    else:
        pairs = []

    names = {class_key(key): class_key(name) for key, name in pairs if name.strip()}
    if not any(key in names for key in classes.keys):
        raise InputError(
            f"{path} names none of the labels in the data ({', '.join(classes.keys[:3])}…). "
            f'Write it as JSON, such as {{"{classes.keys[0]}": "a readable name"}}.'
        )
    example = next(key for key in classes.keys if key in names)
    unnamed = sum(key not in names for key in classes.keys)
    rest = f"; {unnamed:,} labels have no name there" if unnamed else ""
    emit(Note(f'{path.name}: "{example}" is "{names[example]}"{rest}.'))
    return names


def _pair(key: str, value: object) -> tuple[str, str]:
    if isinstance(value, list) and len(value) == 2:  # "0": ["n01440764", "tench"]
        return str(value[0]), str(value[1]).replace("_", " ")
    return key, str(value)


def _pairs_of_list(lines: list[str], classes: Classes, path: Path) -> list[tuple[str, str]]:
    matches = (re.fullmatch(r'"?(\w+)"?[\s,:;]+"?(.+?)"?', line) for line in lines)
    keyed = [(match[1], match[2]) for match in matches if match]
    if len(keyed) == len(lines) and set(classes.keys) <= {key for key, _ in keyed}:
        return keyed
    if not all(key.isdecimal() for key in classes.keys):
        return []

    numbers = sorted(map(int, classes.keys))
    if numbers[0] > 1 or numbers[-1] - numbers[0] + 1 != len(lines):
        raise InputError(
            f"{path} has {len(lines)} names, and the labels run from {numbers[0]} to "
            f"{numbers[-1]}, so it is not clear which is which. Start each line with its label."
        )
    return [(key, lines[int(key) - numbers[0]]) for key in classes.keys]
