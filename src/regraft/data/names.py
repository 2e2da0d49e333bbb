"""Readable names for classes whose labels are numbers or codes."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from regraft.data.listing import Classes, class_key
from regraft.errors import InputError
from regraft.storage import read_text


def named(classes: Classes, names: Mapping[str, str]) -> Classes:
    """Rename the classes that `names` has. A name that two labels share gains the label."""
    uses = Counter([*names.values(), *(key for key in classes.keys if key not in names)])
    unique = {key: name if uses[name] == 1 else f"{name} ({key})" for key, name in names.items()}
    return Classes(classes.keys, tuple(map(unique.get, classes.keys, classes.names)))


def read_class_names(path: Path, classes: Classes) -> dict[str, str]:
    """Read a JSON object from label to name, `imagenet_class_index.json`, or a list of names.

    A list is JSON or one name a line, and names the labels 0, 1, 2… or 1, 2, 3…. A line may
    also give a label, a space and its name, as in ImageNet's `LOC_synset_mapping.txt`.
    """
    text = read_text(path)
    try:
        found = json.loads(text) if path.suffix.lower() == ".json" else text.splitlines()
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None

    if isinstance(found, dict):
        pairs = [_pair(key, value) for key, value in found.items()]
    elif isinstance(found, list):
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
    return names


def _pair(key: str, value: object) -> tuple[str, str]:
    if isinstance(value, list) and len(value) == 2:  # "0": ["n01440764", "tench"]
        return str(value[0]), str(value[1]).replace("_", " ")
    return key, str(value)


def _pairs_of_list(lines: list[str], classes: Classes, path: Path) -> list[tuple[str, str]]:
    keyed = [(parts[0], parts[1]) for line in lines if len(parts := line.split(None, 1)) == 2]
    if len(keyed) == len(lines) and set(classes.keys) <= {key for key, _ in keyed}:
        return keyed
    if not all(key.isdecimal() for key in classes.keys):
        return []

    numbers = [int(key) for key in classes.keys]
    starts = [s for s in (0, 1) if s <= min(numbers) and max(numbers) < s + len(lines)]
    if len(starts) != 1 or (len(lines) != len(numbers) and starts == [1]):
        raise InputError(
            f"{path} has {len(lines)} names, and the labels run from {min(numbers)} to "
            f"{max(numbers)}, so it is not clear which is which. Start each line with its label."
        )
    return [(key, lines[int(key) - starts[0]]) for key in classes.keys]
