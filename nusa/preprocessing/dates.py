"""Recognise columns of dates and times, whether they are written as text or as numbers."""

import re

import numpy as np

from nusa.io.names import split_words
from nusa.support.arrays import Array

MIN_DATE_SHARE = 0.9
MIN_SORTED_SHARE = 0.95
FIRST_YEAR = 1900
LAST_YEAR = 2099
MIN_DISTINCT_MONTHS = 3  # fewer numbers such as 200010 may well be amounts
SECONDS_PER_YEAR = 365.25 * 86400
EPOCH_RANGE = (20 * SECONDS_PER_YEAR, 80 * SECONDS_PER_YEAR)  # the years 1990 to 2050
EPOCH_TICKS_PER_SECOND = (1, 1e3, 1e6, 1e9)
# Unless its name or its order says so, a column of times must be varied, short and after 2010.
MIN_UNNAMED_EPOCH = 40 * SECONDS_PER_YEAR
MIN_DISTINCT_TIMES = 3
MAX_UNNAMED_EPOCH_SPAN = 3 * SECONDS_PER_YEAR
SERIAL_RANGE = (32874, 54789)  # the years 1990 to 2050, as a spreadsheet counts days
CLOCK_DIGITS = (0, 2, 4, 6)  # after 20240131: none, the hour, the minute, the second

TIME_NAME = re.compile(
    r"(.* )?(date|time|datetime|timestamp|ts|epoch|unix|day|month|period|created|updated|at)( .*)?"
)
# Many amounts lie in the range of serial dates, so this is stricter: not "sales to date".
DATE_NAME = re.compile(r"(.* )?(?<!\bto )(date|datetime|timestamp)|date .*|day|.*ed (at|on)")
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_MONTH_STEM = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR = r"(19|20)\d\d"
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m|z|utc|[-+]\d\d:?\d\d)?"
_DAYS = (
    r"\d{1,4}(?P<separator>[-/.])\d\d?(?P=separator)\d{1,4}",
    rf"\d\d?[-./ ]*{_MONTH_STEM}[-,/ ]*\d{{2,4}}",
    rf"{_MONTH_STEM} \d\d?,? \d{{4}}",
    rf"{_YEAR}[01]\d[0-3]\d[t ]\d{{4,6}}z?",
    rf"{_YEAR}年\d\d?月(\d\d?日)?",
)
_PERIODS = (
    r"\d{4}-\d\d",
    rf"{_YEAR}[/m][01]?\d",
    rf"[01]?\d[-/]{_YEAR}",
    rf"{_MONTH}[-/ ']*(\d\d|{_YEAR})",
    rf"(\d\d?|{_YEAR})[-/ ]{_MONTH}",
    rf"{_YEAR}[- ]?(q[1-4]|w[0-5]\d)",
    rf"q[1-4][-/ ]{_YEAR}",
)
DATE = re.compile(rf"({'|'.join(_DAYS + _PERIODS)})([t, ]+{_CLOCK})?|{_CLOCK}", re.IGNORECASE)


def holds_numeric_dates(name: str, values: Array) -> bool:
    """Return whether finite numbers are dates: 20240131, 202401, 45322 or a time since 1970."""
    if DATE_NAME.fullmatch(split_words(name)) and _is_mostly(_is_serial(values)):
        return True
    if values.max() < FIRST_YEAR * 100:
        return False
    has_time_name = bool(TIME_NAME.fullmatch(split_words(name)))
    is_whole = values == np.rint(values)
    if any(_is_mostly(is_whole & _is_day(values // 10**digits)) for digits in CLOCK_DIGITS):
        return True
    if _is_mostly(is_whole & _is_month(values)):
        return has_time_name or len(np.unique(values)) >= MIN_DISTINCT_MONTHS
    return any(_is_epoch(values / ticks, has_time_name) for ticks in EPOCH_TICKS_PER_SECOND)


def _is_mostly(matches: Array) -> bool:
    return bool(matches.mean() >= MIN_DATE_SHARE)


def _is_serial(values: Array) -> Array:
    return (values >= SERIAL_RANGE[0]) & (values <= SERIAL_RANGE[1])


def _is_month(values: Array) -> Array:
    year, month = np.divmod(values, 100)
    return (year >= FIRST_YEAR) & (year <= LAST_YEAR) & np.isin(month, range(1, 13))


def _is_day(values: Array) -> Array:
    month, day = np.divmod(values, 100)
    return _is_month(month) & np.isin(day, range(1, 32))


def _is_epoch(seconds: Array, has_time_name: bool) -> bool:
    """Return whether the numbers are recent times, and unlike a large amount."""
    is_recent = (seconds >= EPOCH_RANGE[0]) & (seconds <= EPOCH_RANGE[1])
    if not _is_mostly(is_recent):
        return False
    recent = seconds[is_recent]
    if has_time_name:
        return True
    if len(np.unique(recent)) < MIN_DISTINCT_TIMES:
        return False
    is_sorted = (np.diff(recent) >= 0).mean() >= MIN_SORTED_SHARE
    is_short = recent.min() >= MIN_UNNAMED_EPOCH and np.ptp(recent) <= MAX_UNNAMED_EPOCH_SPAN
    return bool(is_sorted or is_short)
