"""Converting a column of dates to ISO 8601, which the automatic estimators parse as times."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

DATE_FORMATS = (
    *(
        date_format.replace("%Y", year)
        for year in ("%Y", "%y")
        for date_format in (
            *(mark.join(["%d", "%m", "%Y"]) for mark in "/-."),
            *(mark.join(["%m", "%d", "%Y"]) for mark in "/-"),
            *("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"),
        )
    ),
    *("%Y/%m/%d", "%Y.%m.%d", "%y/%m/%d", "%y-%m-%d"),
)
MAX_TWO_DIGIT_YEAR = 2049
DATE_NAME = re.compile(r"(?i:(?!.*to.?date)(.*[ _.-])?(date|datetime|timestamp)|date[ _]of[ _].*)")
"""The names of columns whose numbers may be serial dates."""


def parse_dates(tokens: Collection[str], preferred_order: str | None) -> dict[str, dict[str, str]]:
    """Map each field order that fits all `tokens`, such as "dmy", to their ISO 8601 forms.

    The result has only `preferred_order` if that fits. Several distinct entries mean an ambiguous column.
    """
    if not re.search(r"\d", next(iter(tokens), "")):
        return {}
    mappings = {}
    for date_format in DATE_FORMATS:
        with suppress(ValueError):
            order = "".join(re.findall("[dmyb]", date_format.lower()))
            mappings[order] = {token: _convert_to_iso(token, date_format) for token in tokens}
    if preferred_order in mappings:
        return {preferred_order: mappings[preferred_order]}
    # Most dates such as 13/01/24 also fit yy/mm/dd, which then spreads their days over 30 years.
    year_counts = {order: len({date[:4] for date in dates.values()}) for order, dates in mappings.items()}
    if any(count <= year_counts.get("ymd", 0) for order, count in year_counts.items() if order != "ymd"):
        del mappings["ymd"]
    return mappings


def _convert_to_iso(token: str, date_format: str) -> str:
    if date_format == "%d.%m.%y" and not re.match(r"\d\d\.\d\d\.", token):
        raise ValueError(f"{token!r} may be a version number.")
    time_format = ["", " %H:%M", " %H:%M:%S"][min(token.count(":"), 2)]
    if time_format and token.upper().endswith("M"):
        time_format = time_format.replace("%H", "%I") + " %p"
    time = datetime.strptime(token, date_format + time_format)
    if "%y" in date_format and time.year > MAX_TWO_DIGIT_YEAR:
        time = time.replace(year=time.year - 100)
    return str(time if time_format else time.date())
