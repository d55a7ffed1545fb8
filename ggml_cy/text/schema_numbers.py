"""The terminals for JSON's numbers. llguidance makes them, from limits that are first brought within its reach."""

import json
import math
import operator
from collections.abc import Callable, Mapping
from decimal import Decimal

Limits = dict[str, float]  # by keyword

MAX_STEP = 10_000  # of the digits of multipleOf; llguidance works through every remainder
LARGEST = 2**63 - 1024  # it takes no bounds beyond this
TESTS: dict[str, Callable[[float, float], bool]] = {
    "minimum": operator.ge,
    "exclusiveMinimum": operator.gt,
    "maximum": operator.le,
    "exclusiveMaximum": operator.lt,
}

# A number that no float holds would be read as infinity. The largest is 1.797e308.
FINITE = (
    r"/-?((0|[1-9][0-9]{0,199})(\.[0-9]+)?([eE](-[0-9]+|\+?0*[0-9]{1,2}))?"
    r"|[1-9](\.[0-9]+)?[eE]\+?([12][0-9]{2}|30[0-7])"
    r"|1(\.([0-6][0-9]*|7([0-8][0-9]*|9)?|7976931348623157))?[eE]\+?308)/"
)


def _is_lower(keyword: str) -> bool:
    return keyword in ("minimum", "exclusiveMinimum")


def limits_of(given: Mapping[str, list[float]]) -> tuple[Limits, list[str]]:
    """Limits that allow no more than all those given, apart from the keywords that are listed with them."""
    limits: Limits = {}
    left_out = []
    for keyword in TESTS:
        if given[keyword]:
            bound = max(given[keyword]) if _is_lower(keyword) else min(given[keyword])
            near = float(max(-LARGEST, min(bound, LARGEST)))
            if abs(bound) > LARGEST and (bound > 0) == _is_lower(keyword):
                left_out.append(keyword)
            elif near != bound and not TESTS[keyword](near, bound):  # it was rounded outwards
                limits[keyword] = math.nextafter(near, math.inf if _is_lower(keyword) else -math.inf)
            else:
                limits[keyword] = near
    if left_out:  # the other bound was moved past it
        limits, left_out = {}, [keyword for keyword in TESTS if given[keyword]]
    for step in given["multipleOf"]:
        digits = int(f"{Decimal(str(step)):f}".replace(".", ""))
        if digits > MAX_STEP or limits.setdefault("multipleOf", step) != step:
            left_out.append("multipleOf")
    return limits, left_out


def plain_numbers(kind: str, limits: Limits) -> str:
    if kind == "number" and not limits:
        return FINITE
    # llguidance rounds when it reads a long float.
    exact = {keyword: int(limit) if limit % 1 == 0 else limit for keyword, limit in limits.items()}
    return "%json " + json.dumps({"type": kind, **exact, "x-guidance": {"whitespace_flexible": False}})


def _powers(exponents: list[int]) -> str:
    negative = "|".join(str(-n) for n in exponents if n < 0)
    positive = "|".join(str(n) for n in exponents if n >= 0)
    options = [f"{sign}0*({digits})" for sign, digits in (("-", negative), (r"\+?", positive)) if digits]
    return f"[eE]({'|'.join(options)})"


def numbers_with_exponents(limits: Limits) -> str | None:
    """Within bounds llguidance allows no exponent, so a model that means 1e-5 would write 1.

    This adds those whose whole power of ten is in bounds. The part before the exponent must be so too, or a model that
    starts on a number out of bounds would be made to scale it.
    """
    if not limits or "multipleOf" in limits:
        return None

    def fit(*numbers: float) -> bool:
        return all(TESTS[keyword](number, bound) for number in numbers for keyword, bound in limits.items())

    options = []
    for sign in ("", "-"):
        exponents = [n for n in range(-99, 100) if fit(float(f"{sign}1e{n}"), float(f"{sign}1e{n + 1}"))]
        starts = []
        for digit in range(1, 10):
            if fit(int(f"{sign}{digit}")):
                starts.append(rf"{digit}(\.[0-9]+)?" if fit(int(f"{sign}{digit + 1}")) else str(digit))
        if exponents and starts:
            options.append(f"{sign}({'|'.join(starts)}){_powers(exponents)}")
    return f"/{'|'.join(options)}/" if options else None
