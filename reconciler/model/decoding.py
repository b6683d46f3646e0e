"""Booleans, YAML and JSON keys, read as Argo CD's Go reads them.

Go accepts spellings that an exact comparison would drop without a word, such as `True` and `roleArn`. What it drops
too is reported here, by name and never by value, since the value may come from a Secret.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import yaml
from msgspec import inspect

_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}
_FIELD_NAME = re.compile(r"[A-Za-z_.-]{1,40}")


def parse_bool(text: str | None) -> bool | None:
    """As strconv.ParseBool. None if it is neither true nor false."""
    return _BOOLEANS.get(text or "")


def bool_problems(data: Mapping[str, str], key: str) -> list[str]:
    """For a key that is read with `parse_bool`."""
    is_understood = key not in data or parse_bool(data[key]) is not None
    return [] if is_understood else [f"{key} is neither true nor false, so it counts as false"]


def exact_bool_problems(data: Mapping[str, str], key: str, otherwise: str = "false") -> list[str]:
    """For a key that Argo CD compares as text, so that `True` is not `true`."""
    is_understood = data.get(key, "") in ("", "true", "false")
    return [] if is_understood else [f'{key} is not exactly "true" or "false", so it counts as {otherwise}']


def load_yaml(text: str) -> Any:
    """Raises only ValueError. It may quote the text, so this is for ConfigMaps and not for Secrets."""
    try:
        value = yaml.safe_load(text)
        yaml.dump(value, Dumper=yaml.CSafeDumper)  # refuses what no message could hold, such as a lone surrogate
    except Exception as error:  # for a bad tag or escape, PyYAML raises whatever its own code runs into
        raise ValueError(f"not valid YAML: {' '.join(str(error).split())}") from None
    return value


def match_fields(value: Any, model: Any) -> tuple[Any, list[str]]:
    """`value` with the field names of `model`, and a problem for each key that was left out as unknown.

    As in encoding/json, case does not matter, a null sets nothing, and of two spellings the last wins. The keys of a
    map stay as they are. So does a value of the wrong type, for `msgspec.convert` to refuse.
    """
    problems: list[str] = []
    return _matched(value, _shape_of(model), "", problems), list(dict.fromkeys(problems))


@cache
def _shape_of(model: Any) -> inspect.Type:
    return inspect.type_info(model)


def _matched(value: Any, shape: inspect.Type, path: str, problems: list[str]) -> Any:
    match shape, value:
        case inspect.UnionType(), _:
            optional = next(each for each in shape.types if not isinstance(each, inspect.NoneType))
            return _matched(value, optional, path, problems)
        case inspect.VarTupleType() | inspect.ListType(), list():
            return [_matched(item, shape.item_type, path, problems) for item in value]
        case inspect.DictType(), dict():
            return {key: _matched(item, shape.value_type, path, problems) for key, item in value.items()}
        case inspect.StructType(), dict():
            return _matched_struct(value, shape, path, problems)
    return value


def _matched_struct(value: dict[Any, Any], shape: inspect.StructType, path: str, problems: list[str]) -> dict[str, Any]:
    fields = {field.encode_name.casefold(): field for field in shape.fields}
    found: dict[str, Any] = {}
    for key, item in value.items():
        if (field := fields.get(str(key).casefold())) is None:
            # A slip in quoting can put a credential where a key belongs.
            shown = key if _FIELD_NAME.fullmatch(str(key)) else "<key not shown>"
            problems.append(f"{path}{shown} is not a known field")
        elif item is not None:
            name = field.encode_name
            earlier, later = found.get(name), _matched(item, field.type, f"{path}{name}.", problems)
            found[name] = earlier | later if isinstance(earlier, dict) and isinstance(later, dict) else later
    return found
