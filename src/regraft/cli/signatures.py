"""Giving a command the flags that the Python function of its name declares."""

import inspect
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer

from regraft.flags import flag_of
from regraft.options import Option, declared


def with_flags_of(verb: Callable[..., object], command: Callable[..., None]) -> Callable[..., None]:
    """`command`, with the signature and the help that Typer reads."""
    options = list(declared(verb))

    def parsed(**arguments: Any) -> None:
        for parameter, option in options:
            if option.from_list and arguments[parameter.name]:
                arguments[parameter.name] = option.from_list(arguments[parameter.name])
        command(**arguments)

    own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
    parameters = [p.replace(annotation=_annotation(p, option)) for p, option in options] + own
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(parsed)["__signature__"] = inspect.Signature(parameters)
    parsed.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    parsed.__doc__ = (verb.__doc__ or "").partition("\n")[0]
    return parsed


def _annotation(parameter: inspect.Parameter, option: Option) -> Any:
    kind: Any = list[str] if option.from_list else _type_as_typed(get_args(parameter.annotation)[0])
    shown: dict[str, Any] = {
        "metavar": option.metavar,
        "show_default": parameter.default not in (None, False, parameter.empty),
    }
    if parameter.kind != parameter.KEYWORD_ONLY:
        return Annotated[kind, typer.Argument(help=option.help, **shown)]
    help = option.help + " Repeatable." * bool(option.from_list)
    return Annotated[kind, typer.Option(flag_of(parameter.name), help=help, **shown)]


def _type_as_typed(annotation: Any) -> Any:
    """A number, a switch or a choice is checked by Typer. Anything else is passed on as text."""
    is_union = get_origin(annotation) in (Union, UnionType)
    kind, *others = (
        (t for t in get_args(annotation) if t is not NoneType) if is_union else [annotation]
    )
    is_simple = kind in (int, float, bool) or get_origin(kind) is Literal
    return kind if is_simple and not others else str
