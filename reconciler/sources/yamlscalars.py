"""What a YAML scalar means to kubectl, which follows neither YAML 1.1 nor 1.2 to the letter."""

import base64
import math
import re
import struct
from decimal import Decimal
from typing import TypeAlias

Scalar: TypeAlias = str | int | float | bool | None

NUMBER_START = frozenset("0123456789+-.")
_TAG = "tag:yaml.org,2002:"
WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **{sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]+(?:_[0-9]+)*(?:[eE][-+]?[0-9]+)?")
_TAGGED_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}
_INT64 = 2**63


def resolve_plain(text: str) -> Scalar:
    """The meaning of a scalar that has no quotes and no tag."""
    if text in WORDS:
        return WORDS[text]
    if text[0] not in NUMBER_START or (text[0] == "." and not _FRACTION.fullmatch(text)):
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if match["octal"] else 0)
        if -_INT64 <= number < (_INT64 if digits[0] == "+" else 2 * _INT64):
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(fraction := float(digits)):
        return fraction
    return text


def resolve_tagged(text: str, tag: str) -> Scalar:
    """Raises ValueError, without the text, where it does not fit the tag. Unknown tags give strings."""
    name = tag.removeprefix(_TAG) if tag.startswith(_TAG) else ""
    if name == "binary":
        try:
            return base64.b64decode(text.replace("\n", ""), validate=True).decode(errors="replace")
        except ValueError:
            raise ValueError("a !!binary value is not base64") from None
    if name not in _TAGGED_TYPES:
        return text
    value = resolve_plain(text)
    if type(value) not in _TAGGED_TYPES[name]:
        raise ValueError(f"a value does not fit its tag !!{name}")
    return value


def as_value(scalar: Scalar) -> Scalar:
    """The scalar after a trip through JSON, where a whole number is an integer if 64 bits hold it."""
    if isinstance(scalar, float):
        if not math.isfinite(scalar):
            raise ValueError("infinity and NaN have no JSON form; quote the value")
        return int(Decimal(repr(scalar))) if scalar.is_integer() and abs(scalar) < _INT64 else scalar
    if isinstance(scalar, int) and not -_INT64 <= scalar < _INT64:
        return as_value(float(str(scalar)))
    return scalar


def as_key(scalar: Scalar) -> str:
    if scalar is None:
        raise ValueError("a key is empty or null; quote it")
    if isinstance(scalar, bool):
        return "true" if scalar else "false"
    return _float_key(scalar) if isinstance(scalar, float) else str(scalar)


def _float_key(number: float) -> str:
    """Such a key is printed with the fewest digits that identify it as a 32-bit float."""
    single = _single(number)
    if not math.isfinite(single):
        return str(single).replace("inf", ".inf").replace("nan", ".nan")
    short = next(text for digits in range(9) if _single(float(text := f"{single:.{digits}e}")) == single)
    return f"{Decimal(short):f}" if -4 <= int(short.partition("e")[2]) < 6 else short


def _single(number: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)
