"""Units, in a row of their own or written beside each number."""

import re
from collections.abc import Iterable

from lightemu.errors import InputError

_SYMBOL = (
    r"([pnuµμmcdhkMGT]?(m|g|s|l|L|Pa|Hz|N|J|W|Wh|V|A|Ah|K|mol|M|bar|eV|Bq|Sv|Gy|t|Ω|rad|cal)|[kKMGT]i?B"
    r"|[%‰$€£¥]|[°º] ?[CFKNESW]?|[CFhd]|Nm|[kM]a|dB"
    r"|(?i:deg[_ ]?[CFK]?|(degree|sec|second|min|minute|hr|hour|day|week|month|yr|year|met(er|re)|mile|lb|ton"
    r"|tonne|gram|lit(er|re)|knot|kt|person|count|byte|watt|volt|radian|dollar|euro|unit)s?|people|kelvin"
    r"|celsius|percent|pct|ppm|ppb|psi|psu|atm|rpm|mph|kph|ft|feet|in|inch|mi|oz|gal|ha|hp|ohm|usd|eur|gbp|kg))"
    r"(\^?[-−]?\d|[⁻¹²³]+)?"
)
_KNOWN = re.compile(rf"(1?/)?{_SYMBOL}([ ./*·]{_SYMBOL}|/[\w() ./*·^-]+)*")
_BRACKETED = re.compile(r"\[(.*)\]|\((.*)\)")
_NO_UNIT = ("", "-", "--", "–", "—", "1", "none", "na", "n/a", "nan", "unitless", "dimensionless")
_QUANTITY = re.compile(
    r"(?P<sign>[+\-−]?)(?P<currency>[$€£¥])?\s?"
    r"(?P<number>[+\-−]?[.,]?\d(?:[\d.,]|[ '\u00a0\u202f](?=\d{3}))*+(?:[eE][+-]?\d+)?+)"
    r"(?P<gap>\s*)(?P<unit>(?:[^\W\d_]|[%‰°$€£¥/]).*)?"
)
_END_OF_A_LABEL = re.compile(r"[AFJLMNd]|[^\Wm]\d")  # as in 1A, 3d and 2s1


def is_unit(cell: str) -> bool:
    """Whether a cell is a well-known unit, or is marked as a unit by brackets."""
    return bool(_KNOWN.fullmatch(cell) or _BRACKETED.fullmatch(cell))


def unit_in(cell: str) -> str:
    """What a cell of a row of units says, without brackets. Empty if it says that there is none."""
    unit = cell[1:-1].strip() if _BRACKETED.fullmatch(cell) else cell
    return "" if unit.lower() in _NO_UNIT and unit not in ("nA", "Na") else unit


def split_quantity(cell: str) -> tuple[str, str] | None:
    """The number and the unit in `45%`, `2310 kg` or `$5`. Labels such as `3D` and `2nd` have none."""
    found = _QUANTITY.fullmatch(cell)
    if not found or bool(found["currency"]) == bool(found["unit"]):
        return None
    unit = found["currency"] or found["unit"]
    if found["gap"]:
        usable = _KNOWN.fullmatch(unit) or unit.isalpha()
    else:
        usable = _KNOWN.fullmatch(unit) and not _END_OF_A_LABEL.fullmatch(unit)
    return (found["sign"] + found["number"], unit) if usable else None


def shared_unit(cells: Iterable[str], column: object) -> str | None:
    """The unit of cells that are numbers or quantities, or None if they are labels such as `1 north`."""
    examples = {(split_quantity(cell) or ("", ""))[1]: cell for cell in cells}
    if len(examples) == 1:
        return next(iter(examples)) or None
    known = [unit for unit in examples if _KNOWN.fullmatch(unit)]
    if known and len(known) + ("" in examples) >= len(examples) / 2 + 0.5:
        first, second = [examples[unit] for unit in dict.fromkeys([known[0], *examples])][:2]
        raise InputError(
            f"column {column!r} mixes units, as in {first!r} and {second!r}. Use one unit throughout, "
            "or declare the input categorical."
        )
    return None


def require_same_units(first: dict[str, str], second: dict[str, str], other: str) -> None:
    """Units are never converted, so two tables must not state different ones for a column."""
    for name, unit in first.items():
        if second.get(name, unit) != unit:
            raise InputError(
                f"column {name!r} is in {unit!r}, but in {second[name]!r} in {other}. Use one unit in both."
            )
