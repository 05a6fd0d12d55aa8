"""Validation of a config block against the annotations of a constructor."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, get_type_hints

from pydantic import Field, TypeAdapter, ValidationError

from kanlab.errors import UserError, suggest_name

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1, le=10**9)]
NonNegativeInteger = Annotated[int, Field(ge=0, le=10**9)]
Width = Annotated[int, Field(ge=1, le=10**6)]
Depth = Annotated[int, Field(ge=0, le=100)]

_SPLIT_FORMULA = "Inside YAML's { } or [ ] a comma splits a formula in two: put it in quotes."


@cache
def _get_validators(target: Any) -> dict[str, tuple[TypeAdapter[Any], bool]]:
    """For each keyword-only parameter, its validator and whether it is required."""
    hints = get_type_hints(target.__init__, include_extras=True)
    return {
        name: (TypeAdapter(hints.get(name, Any)), parameter.default is parameter.empty)
        for name, parameter in inspect.signature(target).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }


def _reject_split_formulas(key: str, value: Any) -> None:
    if isinstance(value, str) and value.count("(") > value.count(")") and key != "problem.data":
        raise UserError(f'{key}: a bracket is never closed in "{value[:120]}". {_SPLIT_FORMULA}')
    if isinstance(value, Mapping):
        for name, item in value.items():
            _reject_split_formulas(f"{key}.{name}", item)
    elif isinstance(value, list):
        for item in value:
            _reject_split_formulas(key, item)


def validate_arguments(key: str, target: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `values` to keyword-only arguments of `target`. `key` is their config path."""
    keys, prefix, arguments = _get_validators(target), f"{key}." if key else "", {}
    for name, value in values.items():
        if name not in keys:
            raise UserError(f"{prefix}{name}={value}: unknown key. {suggest_name(str(name), keys)}")
        try:
            arguments[name] = keys[name][0].validate_python(value)
        except ValidationError as error:
            _reject_split_formulas(prefix + name, value)
            remedies = dict.fromkeys(detail["msg"] for detail in error.errors())
            raise UserError(f"{prefix}{name}={value}: {'; or: '.join(remedies)}.") from None
    for name, (_, required) in keys.items():
        if required and name not in values:
            raise UserError(f"{prefix}{name} is missing. Give it a value.")
    return arguments
