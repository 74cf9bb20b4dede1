"""The formats of strings. A string has one if it fully matches all its regexes.

Each is the format's RFC, or a part of it on which validators agree.
"""

_YEAR = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DAY = (
    r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
)
_DATE = rf"({_YEAR}-({_DAY})|(\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(\.\d{{1,9}})?([Zz]|[+-]{_CLOCK})"
_COUNT = r"\d{1,9}"
_HOURS = rf"T({_COUNT}H({_COUNT}M({_COUNT}S)?)?|{_COUNT}M({_COUNT}S)?|{_COUNT}S)"
_DAYS = rf"({_COUNT}Y({_COUNT}M({_COUNT}D)?)?|{_COUNT}M({_COUNT}D)?|{_COUNT}D)"

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"({_OCTET}\.){{3}}{_OCTET}"
_HEX = "[0-9a-fA-F]"
_GROUP = f"{_HEX}{{1,4}}"


def _groups(count: int) -> str:
    return f"{_GROUP}(:{_GROUP}){{{count - 1}}}" if count else ""


def _ipv6() -> str:
    """`::` stands for one group or more, and the last two may be an IPv4 address."""
    forms = [_groups(8), f"{_groups(6)}:{_IPV4}"]
    for before in range(8):
        after = [f"{_GROUP}(:{_GROUP}){{0,{6 - before}}}"] * (before < 7)
        after += [f"({_GROUP}:){{0,{5 - before}}}{_IPV4}"] * (before < 6)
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


def _uri(letters: str, relative: bool) -> str:
    def one(more: str) -> str:
        return rf"([-a-zA-Z0-9._~!$&'()*+,;={letters}{more}]|%{_HEX}{{2}})"

    segments, query = f"(/{one(':@')}*)*", f"{one(':@/?')}*"
    port = r"(:\d{0,4}|:[1-5]\d{4}|:6[0-4]\d{3})?"
    host = rf"//({one(':')}*@)?(\[{_ipv6()}\]|{one('')}*){port}"
    path = f"{host}{segments}|/({one(':@')}+{segments})?|"
    forms = f"[a-zA-Z][-a-zA-Z0-9+.]*:({path}|{one(':@')}+{segments})"
    forms += f"|{path}|{one('@')}+{segments}" * relative
    return rf"({forms})(\?{query})?(#{query})?"


_LETTERS = "\u00a1-\u200d\u2010-\u2029\u2030-\ud7ff"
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
    "uri": (_uri("", False),),
    "uri-reference": (_uri("", True),),
    "iri": (_uri(_LETTERS, False),),
    "iri-reference": (_uri(_LETTERS, True),),
    "uri-template": (_TEMPLATE,),
    "uuid": (f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",),
    "json-pointer": (_POINTER,),
    "relative-json-pointer": (rf"(0|[1-9]{{1,9}})(#|{_POINTER})",),
}
# Older drafts' names.
FORMATS |= {"ip-address": FORMATS["ipv4"], "host-name": _HOSTNAME}
# No string that has one of these, as it is written here, has another.
EXCLUSIVE = frozenset({"date", "time", "date-time", "email", "ipv4", "ipv6", "uuid"})
