"""Patterns for the formats of strings that are enforced. Any other format is an annotation.

Each leaves out the corners of its standard that common readers refuse, such as leap seconds or a small t.
"""

_HEX = "[0-9a-fA-F]"

_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_MULTIPLE_OF_4 = "(?:0[48]|[2468][048]|[13579][26])"
_LEAP_DAY = rf"(?:\d\d{_MULTIPLE_OF_4}|{_MULTIPLE_OF_4}00)-02-29"
_MONTH_AND_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = f"(?:{_YEAR}-{_MONTH_AND_DAY}|{_LEAP_DAY})"
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d{{1,9}})?(?:Z|[+-]{_CLOCK})"

_N = r"\d{1,9}"
_SECONDS = rf"{_N}(?:\.{_N})?S"
_HOURS = f"T(?:{_N}H(?:{_N}M)?(?:{_SECONDS})?|{_N}M(?:{_SECONDS})?|{_SECONDS})"
_DAYS = f"(?:{_N}Y(?:{_N}M)?(?:{_N}D)?|{_N}M(?:{_N}D)?|{_N}D)"

_BYTE = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_BYTE}(?:\.{_BYTE}){{3}}"
_LABEL = "[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
_MAIL_WORD = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"


def _groups(least: int, most: int) -> str:
    """Of an IPv6 address, with colons between them."""
    if most == 0:
        return ""
    some = f"(?:{_HEX}{{1,4}}(?::{_HEX}{{1,4}}){{{max(least - 1, 0)},{most - 1}}})"
    return some if least else f"{some}?"


_IPV6_FORMS = [_groups(8, 8), *(f"{_groups(n, n)}::{_groups(0, 7 - n)}" for n in range(8)), f"::[fF]{{4}}:{_IPV4}"]
_IPV6 = f"(?:{'|'.join(_IPV6_FORMS)})"


def _in_uri(more: str) -> str:
    return f"(?:[a-zA-Z0-9._~!$&'()*+,;={more}-]|%{_HEX}{{2}})"


_AUTHORITY = rf"(?:{_in_uri(':')}*@)?(?:{_in_uri('')}*|\[{_IPV6}\])(?::\d{{1,5}})?"
_PATH = f"(?://{_AUTHORITY}(?:/{_in_uri(':@/')}*)?|/?(?:{_in_uri(':@')}{_in_uri(':@/')}*)?)"


def _uuid(version: str, variant: str) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


TIMES = {
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": f"P(?:{_DAYS}(?:{_HOURS})?|{_HOURS}|{_N}W)",
}
FORMATS = {
    **TIMES,
    "date": _DATE,
    "email": rf"{_MAIL_WORD}(?:\.{_MAIL_WORD})*@(?:{_LABEL}\.)+[a-zA-Z]{{2,63}}",
    "hostname": rf"{_LABEL}(?:\.{_LABEL})*",
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "uri": rf"[a-zA-Z][a-zA-Z0-9+.-]*:{_PATH}(?:\?{_in_uri(':@/?')}*)?(?:#{_in_uri(':@/?')}*)?",
    "uuid": _uuid(_HEX, _HEX),
    # Pydantic's own
    **{f"uuid{version}": _uuid(version, "[89abAB]") for version in "1345678"},
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    "base64": "(?:[a-zA-Z0-9+/]{4})*(?:[a-zA-Z0-9+/]{2}==|[a-zA-Z0-9+/]{3}=)?",
}
