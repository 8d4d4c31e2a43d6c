"""Numbers as people write them: either decimal mark, thousands separators, currency and percent signs."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from modelkiln.models.artifact.read_options import Mark

EXACT_INTEGERS = 2**53
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|NZD|HKD|SGD|KRW|MXN|ZAR|CZK|HUF|RUB|AED"
CURRENCY = rf"(?:US|R|AU?|CA?|HK|NZ|S|MX)?\$|[€£¥₹₩₽₺₪฿₫₱₦₴円元]|{_CODES}|kr\.?|Rs\.?|S?Fr\.|zł|Kč|Ft"
_WITH_SIGN_AND_UNIT = re.compile(
    rf"(?P<sign>[+-]?) ?(?:(?P<before>{CURRENCY}) ?)?(?P<inner_sign>[+-]?)"
    r"(?P<body>[\d.,](?:[\d.,' ]*[\d.])?)(?P<exponent>[eE][+-]?\d+)?"
    rf"(?: ?(?P<after>%|{CURRENCY}))?",
    re.ASCII,
)
# The third form is the Indian grouping, 12,34,567.
_WITH_POINT = re.compile(
    r"(?:\d+|[1-9]\d{0,2}(?:[,' ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?|\.\d+", re.ASCII
)
_WITH_COMMA = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?|,\d+", re.ASCII)
_BRACKETED = re.compile(rf"({CURRENCY})? ?\(([^+-]+)\)")
_ACCOUNTING_ZERO = re.compile(rf"(?:{CURRENCY}) ?-|- ?(?:{CURRENCY})")
_NO_CENTS = re.compile(r"(?<=\d)([.,])--?(?!\d)")  # 12,- is a price of 12, not -12
_INFINITY = re.compile(r"[+-]?(?:inf|infinity|∞)", re.IGNORECASE | re.ASCII)
BOUND_SIGNS = "<>≤≥＜＞"
_BOUND = re.compile(rf"[{BOUND_SIGNS}]=? ?(.+)|(.*\d)\+")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_ASCII = _FULL_WIDTH | str.maketrans("\u00a0\u202f\u2009−–’￥", "   --'¥")
_FROM_POINT = str.maketrans("", "", ",' ")
_FROM_COMMA = str.maketrans(",", ".", ".' ")


class Numeral(NamedTuple):
    """What a text means under each decimal mark; None where it cannot be written with that mark."""

    point: float | None
    comma: float | None
    unit: str = ""

    @property
    def ambiguous(self) -> bool:
        return self.point is not None and self.comma is not None and self.point != self.comma

    def value(self, mark: Mark | None) -> float:
        """The meaning under `mark`, or else the only one."""
        if self.comma is not None and (mark == "," or self.point is None):
            return self.comma
        assert self.point is not None
        return self.point


def parse_numeral(text: str) -> Numeral | None:
    if not text.isascii():
        text = text.translate(_ASCII)
    if text.isdigit() and text.isascii():
        return Numeral(float(text), float(text))
    if "  " in text:  # Excel's accounting format pads with spaces
        text = " ".join(text.split())
    if text.endswith(")") and (debit := _BRACKETED.fullmatch(text)):
        text = f"-{debit[1] or ''}{debit[2].strip()}"
    elif "-" in text and _ACCOUNTING_ZERO.fullmatch(text):
        text = text.replace("-", "0")
    elif "-" in text and _NO_CENTS.search(text):
        text = _NO_CENTS.sub(r"\g<1>00", text)
    elif text.endswith("-"):  # as accounting programs write it
        text = f"-{text[:-1]}"
    parts = _WITH_SIGN_AND_UNIT.fullmatch(text)
    if parts is None:
        if not _INFINITY.fullmatch(text):
            return None
        infinity = float(text.replace("∞", "inf"))
        return Numeral(infinity, infinity)
    sign, before, inner_sign, body, exponent, after = parts.groups("")
    if (sign and inner_sign) or (before and after) or (exponent and after):
        return None
    # Shifting the exponent gives the double nearest to 0.07 for 7%, which dividing by 100 may not.
    sign, exponent = sign + inner_sign, "e-2" if after == "%" else exponent
    point = float(sign + body.translate(_FROM_POINT) + exponent) if _WITH_POINT.fullmatch(body) else None
    comma = float(sign + body.translate(_FROM_COMMA) + exponent) if _WITH_COMMA.fullmatch(body) else None
    if point is None and comma is None:
        return None
    if point is not None and comma is not None and point != comma:
        if parts["exponent"]:
            point, comma = (point, None) if "." in body else (None, comma)
        elif before in ("$", "US$", "£", "¥", "₹", "Rs", "Rs.") and "," in body:
            comma = None
    return Numeral(point, comma, before or after)


def without_bound(text: str) -> str:
    """The number in `<0.5`, `>100` or `90+`; any other text as it is."""
    found = _BOUND.fullmatch(text)
    return found[1] or found[2] if found else text


def marks_shown(numerals: Iterable[Numeral | None]) -> set[Mark]:
    """The decimal marks that some of the numbers cannot be read without."""
    return {"," if n.point is None else "." for n in numerals if n and None in (n.point, n.comma)}
