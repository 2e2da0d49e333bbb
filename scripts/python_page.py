"""Print the Python reference, which is `docs/python.md`, from the docstrings."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, get_args

import regraft
from regraft import events

_OPENING = """# Python reference

Everything that `import regraft` offers. Each command is a function of the same name, and its
options are keywords.
Functions that take long show their progress on stderr, unless you give `progress=False`.
`scripts/python_page.py` writes this page from the docstrings."""


def page() -> str:
    public = [getattr(regraft, name) for name in sorted(vars(regraft)["__all__"])]
    parts = [_OPENING, "## Functions"]
    for function in filter(inspect.isfunction, public):
        parts += [f"### {function.__name__}", *_function(function)]
    for title, classes in (
        ("Classes", filter(inspect.isclass, public)),
        ("Events", (kind for kind in get_args(events.Event) if kind is not events.LiveTable)),
    ):
        parts.append(f"## {title}")
        if title == "Events":
            parts.append("These are in `regraft.events`, and [callbacks](logging.md) get them.")
        for kind in classes:
            parts += [f"### {kind.__name__}", *_class(kind)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _function(function: Callable[..., object]) -> Iterator[str]:
    text, prompt, example = (inspect.getdoc(function) or "").partition(">>>")
    text, _, arguments = text.partition("\nArgs:\n")
    call = textwrap.fill(f"regraft.{_call(function)}", 100, subsequent_indent="    ")
    yield from (f"```py\n{call}\n```", text.strip())
    described = re.findall(r"^    (\w+): (.*(?:\n        .*)*)", arguments, re.M)
    yield _table("Argument", described)
    if prompt:
        yield f"```pycon\n{re.sub(r' *# doctest.*', '', prompt + example)}\n```"


def _class(kind: type) -> Iterator[str]:
    yield inspect.getdoc(kind) or ""
    if kind is regraft.Recipe:
        yield "Its fields are the [settings](settings.md)."
        return

    rows = list(_fields(kind))
    for name, member in vars(kind).items():
        if name.startswith("_"):
            continue
        if isinstance(member, property | cached_property):
            rows.append((name, member.__doc__ or ""))
        elif inspect.isfunction(member):
            rows.append((_call(member), (inspect.getdoc(member) or "").partition(">>>")[0]))
    yield _table("Member", rows)


def _fields(kind: type) -> Iterator[tuple[str, str]]:
    """With their types, and the comments that end their lines."""
    source = inspect.getsource(kind)
    (definition,) = ast.parse(source).body
    assert isinstance(definition, ast.ClassDef)
    for field in definition.body:
        if isinstance(field, ast.AnnAssign) and (name := ast.unparse(field.target))[0] != "_":
            comment = source.splitlines()[field.lineno - 1].partition("  # ")[2]
            annotation = ast.unparse(field.annotation).strip("'")
            yield name, f"`{annotation}`" + f": {comment}" * bool(comment)


def _call(function: Any) -> str:
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"{function.__name__}{inspect.Signature(bare)}"


def _table(heading: str, rows: list[tuple[str, str]]) -> str:
    cells = ((name, " ".join(text.split()).replace("|", r"\|")) for name, text in rows)
    lines = [f"| `{name}` | {text} |" for name, text in cells]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *lines]) if lines else ""


if __name__ == "__main__":
    print(page(), end="")
