"""The settings page, generated from the schema: `regraft recipes --settings`."""

import json
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from regraft.recipe.validation import sections

_OPENING = """# Settings

Every key of a [recipe](recipes.md), as `--set` spells it. `regraft recipes --settings` prints this
page from the schema. The defaults are those of an empty recipe file; presets set their own.
"""


def settings_page() -> str:
    tables = {prefix for prefix, _ in sections()} | {"stages."}
    lines = [_OPENING]
    for prefix, section in sections():
        lines += [f"## {prefix.rstrip('.') or 'Top level'}", "", section.__doc__ or "", ""]
        lines += ["| Key | Default | Meaning |", "|---|---|---|"]
        lines += [
            _row(prefix + name, field)
            for name, field in section.model_fields.items()
            if name != "kind" and f"{prefix}{name}." not in tables
        ]
        lines.append("")
    return "\n".join(lines)


def _row(key: str, field: FieldInfo) -> str:
    default = "unset" if field.default is None else f"`{json.dumps(field.default)}`"
    meaning = " ".join((field.description or "").split())
    for member in (field.annotation, *get_args(field.annotation)):
        if get_origin(member) is Literal and len(get_args(member)) > 1:
            meaning += f" One of {', '.join(f'`{choice}`' for choice in get_args(member))}."
    return f"| `{key}` | {default} | {meaning} |"
