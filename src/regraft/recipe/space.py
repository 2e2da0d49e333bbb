"""A search space: for some recipe keys, the values to try."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import to_jsonable_python

_KINDS = "choice", "uniform", "log_uniform", "integer"
_SPELLINGS = {kind.replace("_", ""): kind for kind in _KINDS}


def _as_stored(choices: tuple[Any, ...]) -> tuple[Any, ...]:
    """Tuples become lists, as they are when a search is read back."""
    return tuple(to_jsonable_python(choices, serialize_unknown=True))


class Dimension(BaseModel):
    """Exactly one of these. Ranges include both ends."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    choice: Annotated[tuple[Any, ...], Field(min_length=1), AfterValidator(_as_stored)] | None = (
        None
    )
    uniform: tuple[float, float] | None = None
    log_uniform: tuple[float, float] | None = None
    integer: tuple[int, int] | None = None

    @model_validator(mode="after")
    def _is_one_sound_range(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"give one of {', '.join(_KINDS)}")
        if not self.choice and self.extremes[0] >= self.extremes[1]:
            raise ValueError("give the smaller number first")
        if self.log_uniform and self.log_uniform[0] <= 0:
            raise ValueError("a log_uniform range is above 0")
        return self

    @property
    def extremes(self) -> tuple[Any, ...]:
        """The choices, or the ends of the range."""
        return self.choice or self.uniform or self.log_uniform or self.integer or ()

    def holds(self, value: Any) -> bool:
        if self.choice:
            return value in self.choice
        kinds = int if self.integer else int | float
        return isinstance(value, kinds) and self.extremes[0] <= value <= self.extremes[1]


def _dimensions(table: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML makes nested tables of dotted keys. A bare list is a choice."""
    for name, value in table.items():
        key = f"{prefix}{name}"
        if isinstance(value, list | tuple):
            value = {"choice": value}
        if isinstance(value, Dimension):
            yield key, value
        elif not isinstance(value, Mapping) or not value:
            raise ValueError(
                f"{key}: give a list of choices, or a range such as {{log_uniform = [1e-5, 1e-3]}}"
            )
        elif any(map(_kind, value)):
            yield (
                key,
                _dimension(key, {_kind(kind) or kind: given for kind, given in value.items()}),
            )
        else:
            yield from _dimensions(value, f"{key}.")


def _kind(spelling: object) -> str | None:
    return _SPELLINGS.get(str(spelling).lower().replace("-", "").replace("_", ""))


def _dimension(key: str, table: Mapping[str, Any]) -> Dimension:
    try:
        return Dimension.model_validate(table)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise ValueError(f"{key} cannot be searched as {table}: {reason.lower()}") from None


Space = Annotated[
    dict[str, Dimension],
    BeforeValidator(
        lambda given: dict(_dimensions(given)) if isinstance(given, Mapping) else given
    ),
]
