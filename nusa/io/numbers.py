"""Parse one cell as a number: its decimal mark, thousands separators, sign and unit."""

import re
import unicodedata
from typing import NamedTuple

DECIMAL_MARKS = {"point": ".", "comma": ","}
OTHER_MARK = {".": ",", ",": "."}
THOUSANDS_SEPARATORS = " \u00a0\u202f'’"  # besides the point or the comma
FULL_WIDTH_TO_ASCII = {ord("！") + offset: ord("!") + offset for offset in range(94)}  # noqa: RUF001
MIN_WORD_LENGTH = 3  # a shorter unit is a symbol, whose case and final "s" matter: mW, MW, ms

_CURRENCY_SIGNS = "$¢£¤¥֏৳฿៛\u20a0-\u20c0￠￡￥￦"
_CURRENCY_CODES = (
    "AED ARS AUD BDT BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP GHS HKD HUF IDR ILS INR ISK "
    "JPY KES KRW LKR MAD MXN MYR NGN NOK NZD PEN PHP PKR PLN QAR RMB RON RUB SAR SEK SGD THB TRY "
    "TWD TZS UAH UGX USD VND ZAR Rs Rp RM kr"
)
CURRENCY = re.compile(rf"[A-Z]{{0,3}}[{_CURRENCY_SIGNS}]|({'|'.join(_CURRENCY_CODES.split())})\.?")
_UNIT = rf"(?:[^\W0-9_]|[%‰°{_CURRENCY_SIGNS}])(?:[^\W0-9_]|[%/.{_CURRENCY_SIGNS}])*"
_DIGITS = rf"[.,]?[0-9](?:[0-9.,{THOUSANDS_SEPARATORS}]*[0-9])?(?:[eE][-+]?[0-9]+)?"
QUANTITY = re.compile(
    rf"(?P<sign>[-+]?)(?:(?P<prefix>{_UNIT}) ?(?P<late_sign>[-+]?))?"
    rf"(?P<digits>{_DIGITS})(?: ?(?P<suffix>{_UNIT}[23]?))?"
)
IN_BRACKETS = re.compile(r"([^()]*)\(([^()+-]+)\)([^()]*)")


def _number_pattern(decimal_mark: str) -> re.Pattern[str]:
    """Return the pattern of a number. Its group 1 is the thousands separator, if there is one."""
    separator = f"([{OTHER_MARK[decimal_mark]}{THOUSANDS_SEPARATORS}])"
    in_threes = r"[0-9]{3}(?:\1[0-9]{3})*"
    in_lakhs = r"(?<![0-9]{3},)(?<=,)(?:[0-9]{2},)+[0-9]{3}"  # as in India: 12,34,567
    grouped = rf"[1-9][0-9]{{0,2}}{separator}(?:{in_threes}|{in_lakhs})"
    mantissa = rf"(?:[0-9]+|{grouped})(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+"
    return re.compile(rf"[-+]?(?:{mantissa})(?:[eE][-+]?[0-9]+)?")


NUMBER_PATTERNS = {mark: _number_pattern(mark) for mark in DECIMAL_MARKS.values()}


class Quantity(NamedTuple):
    """A cell such as "$5", "(31.70)" or "36 months", taken apart."""

    number: str  # for `parse_number`
    unit: str = ""
    is_labelled: bool = False  # whether the "unit" is a leading word, as in "Room 12"


def parse_number(cell: str, mark: str) -> float | None:
    """Return the cell's number with this decimal mark, or None. True and false are 1 and 0."""
    text = _with_ascii_digits(cell.strip())
    if text.lower() in ("true", "false"):
        return float(text.lower() == "true")
    match = NUMBER_PATTERNS[mark].fullmatch(text)
    if not match:
        return None
    if thousands_separator := match[1]:
        text = text.replace(thousands_separator, "")
    return float(text.replace(",", "."))


def is_number(cell: str) -> bool:
    """Return whether the cell is a number with either decimal mark, and without a unit."""
    return any(parse_number(cell, mark) is not None for mark in NUMBER_PATTERNS)


def is_nan(text: str) -> bool:
    """Return whether `float` reads the text as NaN."""
    return text.lower() in ("nan", "+nan", "-nan")


def split_quantity(cell: str) -> Quantity | None:
    """Return a cell's number and unit, or None if it has no number.

    A number in brackets is negative, as in accounts.
    """
    if is_number(cell):
        return Quantity(cell)
    text = _with_ascii_digits(cell.strip())
    if brackets := IN_BRACKETS.fullmatch(text):
        if not any(map(str.isdigit, brackets[2])):
            return None
        text = "-" + "".join(brackets.groups()).strip()
    match = QUANTITY.fullmatch(text)
    if not match or (match["prefix"] and match["suffix"]):
        return None
    number = match["sign"] + (match["late_sign"] or "") + match["digits"]
    if not is_number(number):
        return None
    if prefix := match["prefix"]:
        return Quantity(number, unit=prefix, is_labelled=not CURRENCY.fullmatch(prefix))
    return Quantity(number, unit=match["suffix"] or "")


def unit_pattern(unit: str) -> str:
    """Return a regular expression for the spellings of a unit, such as "year" and "Years"."""
    if len(unit) < MIN_WORD_LENGTH or not unit.isalpha():
        return re.escape(unit)
    singular = unit.removesuffix("s")
    if not singular[1:].islower():  # a symbol, such as "mWh"
        return unit
    return f"(?i:{singular}s?)"


def is_same_unit(written: str, unit: str) -> bool:
    """Return whether `written` is a spelling of `unit`."""
    return written == unit or bool(re.fullmatch(unit_pattern(unit), written))


def _with_ascii_digits(text: str) -> str:
    """Return the text with ASCII for full-width characters, the minus sign and all digits."""
    if text.isascii():
        return text
    text = text.translate(FULL_WIDTH_TO_ASCII).replace("−", "-")
    return "".join(str(unicodedata.decimal(character, character)) for character in text)
