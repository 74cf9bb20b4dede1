"""Regexes for the values of the keyword `format`.

A string has a format if it fully matches all of that format's regexes. They follow the
format's RFC, or the subset of it on which validators agree.
"""

_YEAR = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_MULTIPLE_OF_4 = "(0[48]|[2468][048]|[13579][26])"  # From 04 to 96.
_MONTH_AND_DAY = (
    r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
)
_LEAP_YEAR = rf"(\d\d{_MULTIPLE_OF_4}|{_MULTIPLE_OF_4}00)"
_DATE = f"({_YEAR}-({_MONTH_AND_DAY})|{_LEAP_YEAR}-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_LOCAL_TIME = rf"{_CLOCK}:[0-5]\d(\.\d{{1,9}})?"
_TIME = f"{_LOCAL_TIME}([Zz]|[+-]{_CLOCK})"
LOCAL_DATE_TIME = f"{_DATE}[Tt]{_LOCAL_TIME}"
# The parts of a duration, such as `P1Y2M` and `T3H`.
_COUNT = r"\d{1,9}"
_HOURS = rf"T({_COUNT}H({_COUNT}M({_COUNT}S)?)?|{_COUNT}M({_COUNT}S)?|{_COUNT}S)"
_DAYS = rf"({_COUNT}Y({_COUNT}M({_COUNT}D)?)?|{_COUNT}M({_COUNT}D)?|{_COUNT}D)"

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"({_OCTET}\.){{3}}{_OCTET}"
_HEX = "[0-9a-fA-F]"
_GROUP = f"{_HEX}{{1,4}}"


def _groups(count: int) -> str:
    """Exactly `count` groups of an IPv6 address."""
    return f"{_GROUP}(:{_GROUP}){{{count - 1}}}" if count else ""


def _ipv6() -> str:
    """An IPv6 address.

    It has eight groups. `::` stands for one or more of them, and the last two may be
    written as an IPv4 address.
    """
    forms = [_groups(8), f"{_groups(6)}:{_IPV4}"]
    for before in range(8):
        after = []
        if before < 7:
            after.append(f"{_GROUP}(:{_GROUP}){{0,{6 - before}}}")
        if before < 6:
            after.append(f"({_GROUP}:){{0,{5 - before}}}{_IPV4}")
        forms.append(f"{_groups(before)}::({'|'.join(after)})?")
    return f"({'|'.join(forms)})"


_LABEL = "[a-zA-Z0-9](-?[a-zA-Z0-9])*"
_TOP_LABEL = "[a-zA-Z](-?[a-zA-Z0-9])*"
_LABEL_LENGTHS = r"[^.@]{1,63}(\.[^.@]{1,36}){0,5}"  # Within 253 characters in all.
_ATOM = r"[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"
_HOSTNAME = rf"({_LABEL}\.)*{_TOP_LABEL}", _LABEL_LENGTHS
_EMAIL = (
    rf"{_ATOM}(\.{_ATOM})*@({_LABEL}\.)+{_TOP_LABEL}",
    r"[^@]{1,64}@[^.@]{1,63}(\.[^.@]{1,30}){0,4}",
)
_PORT = r"(:\d{0,4}|:[1-5]\d{4}|:6[0-4]\d{3})?"
# A URI's authority as browsers take it: a name or an address, with no user.
HOST_AND_PORT = rf"(({_LABEL}\.)*{_TOP_LABEL}|{_IPV4}){_PORT}"


def _uri(extra_letters: str, relative: bool) -> str:
    """A URI that may also hold `extra_letters`. If `relative`, it needs no scheme."""

    def character(delimiters: str = "") -> str:
        """One plain or percent-encoded character, or one of `delimiters`."""
        return rf"([-a-zA-Z0-9._~!$&'()*+,;={extra_letters}{delimiters}]|%{_HEX}{{2}})"

    path_character = character(":@")
    segments = f"(/{path_character}*)*"
    query = f"{character(':@/?')}*"
    host = rf"//({character(':')}*@)?(\[{_ipv6()}\]|{character()}*){_PORT}"
    path = f"{host}{segments}|/({path_character}+{segments})?|"
    forms = f"[a-zA-Z][-a-zA-Z0-9+.]*:({path}|{path_character}+{segments})"
    if relative:
        forms += f"|{path}|{character('@')}+{segments}"
    return rf"({forms})(\?{query})?(#{query})?"


_IRI_LETTERS = "\u00a1-\u200d\u2010-\u2029\u2030-\ud7ff"
_POINTER = r"(/([^/~]|~[01])*)*"
_VARIABLE = r"\w+(:[1-9]\d{0,2}|\*)?"
_EXPANSION = rf"\{{[+#./;?&]?{_VARIABLE}(,{_VARIABLE})*\}}"
_TEMPLATE = rf"([-\w.~!#$&()*+,/:;=?@]|%{_HEX}{{2}}|{_EXPANSION})*"

FORMATS: dict[str, tuple[str, ...]] = {
    "date": (_DATE,),
    "time": (_TIME,),
    "date-time": (f"{_DATE}[Tt]{_TIME}",),
    "duration": (f"P({_DAYS}({_HOURS})?|{_HOURS}|{_COUNT}W)",),
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "hostname": _HOSTNAME,
    "idn-hostname": _HOSTNAME,
    "ipv4": (_IPV4,),
    "ipv6": (_ipv6(),),
    "uri": (_uri("", relative=False),),
    "uri-reference": (_uri("", relative=True),),
    "iri": (_uri(_IRI_LETTERS, relative=False),),
    "iri-reference": (_uri(_IRI_LETTERS, relative=True),),
    "uri-template": (_TEMPLATE,),
    "uuid": (f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",),
    "json-pointer": (_POINTER,),
    "relative-json-pointer": (rf"(0|[1-9]{{1,9}})(#|{_POINTER})",),
}
# The names that older drafts use.
FORMATS |= {"ip-address": FORMATS["ipv4"], "host-name": _HOSTNAME}
# Pydantic's names for the UUIDs of one version.
FORMATS |= {
    f"uuid{version}": (*FORMATS["uuid"], f".{{14}}{version}.{{4}}[89abAB].*")
    for version in range(1, 9)
}
# No string matches the regexes of two of these formats.
DISJOINT_FORMATS = frozenset(
    {"date", "time", "date-time", "email", "ipv4", "ipv6", "uuid"}
)
