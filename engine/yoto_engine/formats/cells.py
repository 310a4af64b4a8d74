"""How one value is read, whether a request or a file carries it.

The patterns keep to what Python and RE2 both accept, so that `vectors` can run them over whole columns.
"""

import math
import numbers
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yoto_spec.datasets import DateOrder, Decimal
from yoto_spec.errors import quote

PADDING = " \t\r\n\0\x1a\u00a0\u2009\u200b\u202f\u3000\ufeff"
#: What stands for a missing value in any column, in lower case: the usual words, and a spreadsheet's errors.
BLANKS = frozenset(
    {"", "?", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#error!"}
)
#: What stands for one only among numbers or dates: `-`, `**`, `..`, and errors in other languages.
MARK = r"^(?:[-‐‑‒–—―−－_*.…:/#†‡•·? ]+|#[^!?]{2,12}[!?]|#NV|#N/[A-Z]|Err:[0-9]+)$"
_MARK = re.compile(MARK).match
BOOLEANS = {"true": 1.0, "false": 0.0}
MICROSECONDS_PER_DAY = 86_400_000_000
CURRENCIES = "$€£¥₹"
_EPOCH, _ONE_DAY = datetime(1970, 1, 1), timedelta(days=1)
FIRST_MILLISECOND = (datetime.min - _EPOCH) // timedelta(milliseconds=1)
LAST_MILLISECOND = (datetime.max - _EPOCH) // timedelta(milliseconds=1)


def _number_pattern(point: str, thousands: str) -> str:
    gap = f"[{thousands}' ’\u00a0\u2009\u202f]"
    grouped = rf"[1-9]\d{{0,2}}(?:{gap}\d{{3}})+|[1-9]\d?(?:{gap}\d\d)+{gap}\d{{3}}"  # 1,234,567 or 12,34,567
    digits = rf"(?:(?:\d+|{grouped})(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?"
    before, after = f"(?:[{CURRENCIES}] ?)?", f"(?:[ \u00a0\u202f]?[{CURRENCIES}%])?"
    signed = f"(?:[-+−–]?{before}|{before}[-−–]){digits}{after}"
    in_brackets = rf"{before}\({before}{digits}{after}\)"
    return f"^(?:{signed}|{in_brackets}|{digits}-)$"


NUMBER: dict[Decimal, str] = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_NUMBER = {decimal: re.compile(pattern, re.ASCII).match for decimal, pattern in NUMBER.items()}
_ORNAMENTS = f"' ’\u00a0\u2009\u202f{CURRENCIES}%()"
_BARE = {
    ".": str.maketrans("−–", "--", _ORNAMENTS + ","),
    ",": str.maketrans("−–,", "--.", _ORNAMENTS + "."),
}
_NARROW = {code: code - ord("！") + ord("!") for code in range(ord("！"), ord("～") + 1)} | {
    ord("￥"): ord("¥")
}
#: A duration as pandas and Python write it: `0 days 01:30:00`, `-1 day, 23:59:59.5`.
_DURATION = r"^(-?\d{1,8}) days?,? \+?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)$"
#: How a spreadsheet's accounting format shows zero.
_ZERO_AMOUNT = f"^[{CURRENCIES}] *-$"
#: Every text outside `NUMBER` that `read_number` may give a number for.
RARE_NUMBER = f"(?i)^(?:true|false)$|{_DURATION}|{_ZERO_AMOUNT}|^.{{0,40}}[！-～￥]"

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"({'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
#: Each spelling of a day, after the order of its parts; `?` marks those that `date_order` settles.
_DAYS = [
    ("ymd", r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)"),
    ("???", r"(\d\d?)[-/](\d\d?)[-/](\d{4}|\d\d)"),
    ("dmy", r"(\d\d?)\. ?(\d\d?)\. ?(\d{4})"),
    ("dmy", r"(\d\d)\.(\d\d)\.(\d\d)"),
    ("dmy", rf"{_DAY}[- /]?{_MONTH},?[- /]?(\d{{4}}|\d\d)"),
    ("mdy", rf"{_MONTH}[- ]{_DAY},?[- ](\d{{4}}|\d\d)"),
    ("ymd", r"(\d{4})年(\d\d?)月(\d\d?)日"),
    ("ymd", r"(19\d\d|20\d\d)(0\d|1[0-2])([0-3]\d)"),
    ("ymd", r"(19\d\d|20\d\d)-(0\d|1[0-2])()"),
    ("mdy", r"(0[1-9]|1[0-2])/()(19\d\d|20\d\d)"),
    ("mdy", rf"{_MONTH}[- ]()(\d{{4}}|\d\d)"),
]
#: A month and one small number. Spreadsheets save January 2010 as `Jan-10`, and 10 January as `10-Jan`.
SHORT_DATE = rf"(?i)^(?:{_MONTH}[- ]{_DAY}|{_DAY}[- ]{_MONTH})$"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_CLOCK = r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?" + "[ \u202f]?([ap]m)?"
_TIME = rf"(?:(?:t|,? +){_CLOCK} ?(?:z|utc|gmt)?(?:([-+])([01]\d)(?::?([0-5]\d))?)?)?"
DATE = rf"(?i)^{_WEEKDAY}(?:{'|'.join(day for _, day in _DAYS)}){_TIME}$"
_DATE = re.compile(DATE, re.ASCII).match
# A fast path for ISO dates. It stops at the 28th, so that every match is a day that exists.
_PLAIN_DATE = re.compile(
    r"[12]\d{3}-(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])(?:[T ](?:[01]\d|2[0-3])(?::[0-5]\d){2})?", re.ASCII
).fullmatch
_ISO_DATE_OR_EMPTY = re.compile(r"(?:[12]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d)?)?", re.ASCII).fullmatch


def is_blank(text: str) -> bool:
    """Whether text stands for a missing value."""
    return text.strip(PADDING).lower() in BLANKS


def is_mark(text: str) -> bool:
    """Whether text stands for a missing number or date."""
    return is_blank(text) or bool(_MARK(text.strip(PADDING)))


def is_date(text: str) -> bool:
    """Whether text is spelt as a date, and not also as a number."""
    return bool(_DATE(text.strip(PADDING))) and not text.strip(PADDING).isdecimal()


def is_value(text: str) -> bool:
    """Whether text is spelt as a number or a date."""
    return any(match(text.strip(PADDING)) for match in (*_NUMBER.values(), _DATE))


def read_number(value: object, decimal: Decimal = ".") -> float:
    """A finite number, or NaN for a blank. As in a spreadsheet, `12%` is 0.12 and `(5)` is −5.

    A boolean is 1 or 0, and a duration is its seconds.
    """
    if isinstance(value, str):
        number = _spelt_number(value.strip(PADDING), decimal)
    elif value is None:
        return math.nan
    elif isinstance(value, timedelta):
        number = value.total_seconds()
    elif isinstance(value, np.timedelta64):
        number = float(value / np.timedelta64(1, "s"))
    elif isinstance(value, (float, int, numbers.Number, np.bool_)):
        try:
            number = float(value)  # type: ignore[arg-type]
        except (OverflowError, TypeError):
            raise ValueError("the number is out of range; give a finite one or a blank") from None
    else:
        raise ValueError(f"{quote(value)} is not a number; give a number or a blank")
    if math.isinf(number):
        raise ValueError(f"{quote(value)} is infinite; give a finite number or a blank")
    return number


def _spelt_number(text: str, decimal: Decimal) -> float:
    if _NUMBER[decimal](text):
        bare = text.translate(_BARE[decimal])
        number = -float(bare.removesuffix("-")) if text[-1] in ")-" else float(bare)
        return number / 100 if "%" in text else number
    if is_mark(text):
        return math.nan
    if text.lower() in BOOLEANS:
        return BOOLEANS[text.lower()]
    if duration := re.match(_DURATION, text, re.ASCII):
        days, hours, minutes, seconds = map(float, duration.groups())
        return timedelta(days, seconds, minutes=minutes, hours=hours).total_seconds()
    if re.match(_ZERO_AMOUNT, text):
        return 0.0
    if (narrow := text.translate(_NARROW)) != text and _NUMBER[decimal](narrow):
        return _spelt_number(narrow, decimal)
    if is_infinite(text):
        return math.inf
    if _NUMBER["," if decimal == "." else "."](text):
        raise ValueError(
            f"{quote(text)} is not a number with the decimal mark {decimal!r}; write it with that"
        )
    raise ValueError(f"{quote(text)} is not a number; give a number or a blank")


def is_infinite(text: str) -> bool:
    """Whether text spells infinity, or a number too large for a float."""
    return bool(re.fullmatch(r"[-+−]?(inf|infinity|∞|[\d.,]+e\+?(30[89]|3[1-9]\d|[4-9]\d\d))", text.lower()))


def read_date(value: object, date_order: DateOrder | None = None) -> float:
    """Days since 1970-01-01, or NaN for a blank. A time with a zone is moved to UTC."""
    text = "" if value is None else str(value).strip(PADDING)
    if _PLAIN_DATE(text):
        return (datetime.fromisoformat(text) - _EPOCH) / _ONE_DAY
    if not (match := _DATE(text)):
        if is_mark(text):
            return math.nan
        fault = "has no year" if re.match(SHORT_DATE, text) else "is not a date"
        raise ValueError(f"{quote(value)} {fault}; write it like 2024-01-31")
    # Each spelling in `_DAYS` has three groups, and the time has the last eight.
    groups = match.groups()
    at = 0
    while not groups[at]:
        at += 3
    order, parts = _DAYS[at // 3][0], groups[at : at + 3]
    if order == "???":
        first, second = int(parts[0]), int(parts[1])
        if not date_order and first != second and max(first, second) <= 12:
            raise ValueError(f"{quote(text)} may have the day or the month first; write it like 2024-01-31")
        order = date_order or ("dmy" if first > 12 else "mdy")
    try:
        microseconds = _microseconds(*[parts[order.index(part)] for part in "ymd"], *groups[-8:])
    except ValueError:
        spelling = "-".join({"y": "year", "m": "month", "d": "day"}[part] for part in order)
        raise ValueError(f"{quote(text)} is no {spelling} date; write it like 2024-01-31") from None
    return float(microseconds) / MICROSECONDS_PER_DAY


def read_iso_dates(values: Sequence[Any]) -> NDArray[np.float64] | None:
    """What `read_date` gives for a whole column, if it holds only ISO dates and blanks; otherwise None."""
    texts = ["" if value is None else value for value in values]
    try:
        if not all(map(_ISO_DATE_OR_EMPTY, texts)):
            return None
        moments = np.array(texts, "datetime64[s]")
    except (TypeError, ValueError):
        return None
    days: NDArray[np.float64] = (moments - np.datetime64(0, "s")) / np.timedelta64(86_400, "s")
    return days


def _microseconds(year: str, month: str, day: str, *time: str | None) -> int:
    hour, minute, second, fraction, half, sign, zone_hours, zone_minutes = time
    hours = int(hour or 0)
    if half:
        hours = hours % 12 + (12 if half.lower() == "pm" else 0)
    moment = datetime(
        int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100,  # POSIX's window, 1969 to 2068
        int(month) if month.isdigit() else _MONTHS.index(month.lower()) + 1,
        int(day or 1),
        hours,
        int(minute or 0),
        int(second or 0),
    )
    zone = (int(zone_hours or 0) * 60 + int(zone_minutes or 0)) * (-60 if sign == "-" else 60)
    since = moment - _EPOCH
    return (since.days * 86_400 + since.seconds - zone) * 10**6 + int((fraction or "").ljust(6, "0")[:6])


def write_date(days: float) -> str:
    """The ISO 8601 text that `read_date` reads as `days`, to the millisecond."""
    milliseconds = min(max(round(days * 86_400_000), FIRST_MILLISECOND), LAST_MILLISECOND)
    moment = _EPOCH + timedelta(milliseconds=milliseconds)
    return moment.isoformat().removesuffix("T00:00:00")
