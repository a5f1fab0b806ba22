"""Quantities with units. A Python number is in base units.

Text needs its unit, unless it can only mean base units: zero, or a number with an exponent, as ``2.5e9``.
"""

import decimal
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

from akgpy.errors import AkgError

_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_NUMBER_AND_UNIT = re.compile(rf"({_NUMBER.pattern})([^\d.,]*)")
_BITS = re.compile(r"[KMGT]b(/s)?")
_EXACT = decimal.Context(prec=40, traps=[])  # so that "90 ns" is 90e-9 to the last bit
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}


@dataclass(frozen=True, slots=True)
class Dimension:
    """Reads text as a number of base units."""

    noun: str
    example: str
    units: Mapping[str, float]  # by their names in lower case
    written: tuple[str, ...]  # the usual ones, largest first
    bare: float = math.inf  # a number this large can only be in base units

    def __call__(self, value: object) -> object:
        if isinstance(value, bool) or not isinstance(value, str | Real):
            raise ValueError(f'expected {self.noun}, such as "{self.example}"')
        if not isinstance(value, str):
            return value
        advice = f'write it as, for example, "{self.example}"'
        match = _NUMBER_AND_UNIT.fullmatch(value.strip())
        if match is None:
            comma = ", with no comma in the number" if "," in value else ""
            raise ValueError(f'"{value}" is not a number with a unit; {advice}{comma}')
        number, unit = match[1], "".join(match[2].split())
        if _BITS.fullmatch(unit):
            raise ValueError(f'"{value}" could mean bits or bytes; {advice}')
        if unit.lower() in self.units:
            return float(_EXACT.multiply(_EXACT.create_decimal(number), self._scale(unit)))
        if not unit and ("e" in number.lower() or float(number) == 0 or float(number) >= self.bare):
            return float(number)
        raise ValueError(f'"{value}" {f"is not {self.noun}" if unit else "has no unit"}; {advice}')

    def text(self, value: float) -> str:
        """Text that reads back as exactly ``value``."""
        for unit in self.written:
            number = _EXACT.divide(decimal.Decimal(repr(value)), self._scale(unit)).normalize(_EXACT)
            if number >= 1 and (isinstance(value, float) or number == int(number)):
                break
        return f"{number:f} {unit}"

    def schema(self) -> WithJsonSchema:
        """An editor cannot tell 2.5e9 from 2500000000, so it must let numbers pass."""
        return WithJsonSchema(
            {
                "description": f'{self.noun.capitalize()}, such as "{self.example}".',
                "type": ["string", "number"],
                "pattern": r"^\s*\+?[0-9.]+([eE][-+]?[0-9]+)?[^0-9.,]*$",
                "minimum": 0,
            },
            mode="validation",
        )

    def _scale(self, unit: str) -> decimal.Decimal:
        return decimal.Decimal(repr(self.units[unit.lower()]))


# As on data sheets, KB is 1024 bytes in a size and 1000 bytes in a bandwidth.
SIZE = Dimension(
    "a size",
    "512 KiB",
    {
        **dict.fromkeys(("b", "byte", "bytes"), 1),
        **{prefix + end: 1024**power for prefix, power in _POWERS.items() for end in ("ib", "b", "")},
    },
    ("TiB", "GiB", "MiB", "KiB", "B"),
)
BANDWIDTH = Dimension(
    "a bandwidth",
    "25 GB/s",
    {
        "b/s": 1,
        **{f"{prefix}b/s": 1000**power for prefix, power in _POWERS.items()},
        **{f"{prefix}ib/s": 1024**power for prefix, power in _POWERS.items()},
    },
    ("GB/s", "MB/s", "B/s"),
)
TIME = Dimension(
    "a time",
    "90 ns",
    {"s": 1, "ms": 1e-3, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9, "ps": 1e-12},
    ("s", "ms", "us", "ns"),
)
RATE = Dimension(
    "a rate",
    "6 G/s",
    {
        **dict.fromkeys(("/s", "hz"), 1),
        **{prefix + end: 1000**power for prefix, power in _POWERS.items() for end in ("/s", "hz")},
    },
    ("G/s", "M/s", "/s"),
    bare=1e6,
)


def byte_count(value: object, name: str) -> int:
    """The option ``name``, which is a number of bytes or a text such as "100 MiB"."""
    try:
        nbytes = int(value) if isinstance(value, str) and value.strip().isdecimal() else SIZE(value)
    except ValueError as error:
        raise AkgError(f"{name}: {error}") from None
    assert isinstance(nbytes, Real)
    if not 0 <= float(nbytes) < math.inf:
        raise AkgError(f"{name} must be a number of bytes, 0 or more, not {value!r}")
    return int(float(nbytes))


def _whole_bytes(value: object) -> object:
    size = SIZE(value)
    return round(size) if isinstance(size, float) and abs(size) < 2**63 else size


def _count(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a whole number")
    return float(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value


Count = Annotated[int, Field(gt=0, le=2**24), BeforeValidator(_count)]
Bytes = Annotated[int, Field(gt=0, lt=2**62), BeforeValidator(_whole_bytes), SIZE.schema()]
BytesOrZero = Annotated[int, Field(ge=0, lt=2**62), BeforeValidator(_whole_bytes), SIZE.schema()]
BytesPerSecond = Annotated[float, Field(ge=1, le=1e21), BeforeValidator(BANDWIDTH.__call__), BANDWIDTH.schema()]
Seconds = Annotated[float, Field(ge=0, le=3600), BeforeValidator(TIME.__call__), TIME.schema()]
PerSecond = Annotated[float, Field(ge=1, le=1e21), BeforeValidator(RATE.__call__), RATE.schema()]
