"""The functions that Kubernetes adds to CEL.

The interpreter takes no new types. So a quantity, version, URL, address or network is bytes: the name of its type,
then a text that is the same for equal values.
"""

import ipaddress
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any
from urllib.parse import SplitResult, parse_qs, quote, urlsplit

import re2

from ....events.errors import MusterError
from ..quantities import parse_quantity

_NUMBER = "(?:0|[1-9][0-9]*)"
_PRERELEASE = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-{_PRERELEASE}(?:\.{_PRERELEASE})*)?)(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)


def as_value(kind: str, value: Any) -> Any:
    """Of an attribute or a capacity."""
    return _quantity(value) if kind == "quantity" else _semver(value) if kind == "version" else value


def _packed(kind: str, value: object) -> bytes:
    return f"{kind}:{value}".encode()


def _unpacked(kind: str, value: bytes) -> str:
    actual, _, text = value.decode().partition(":")
    if actual != kind:
        raise ValueError(f"a {kind} was expected, not a {actual}")
    return text


def _is(make: Callable[..., bytes]) -> Callable[..., bool]:
    def is_valid(*arguments: object) -> bool:
        try:
            return bool(make(*arguments))
        except (ValueError, MusterError):
            return False

    return is_valid


def _quantity(text: str) -> bytes:
    return _packed("quantity", parse_quantity(text))


def _amount(value: bytes | int) -> Fraction:
    return Fraction(value if isinstance(value, int) else _unpacked("quantity", value))


def _is_integer(value: bytes) -> bool:
    return _amount(value).denominator == 1 and abs(_amount(value)) < 2**63


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is not an integer")
    return int(_amount(value))


def _semver(text: str, normalize: bool = False) -> bytes:
    if normalize and (loose := re.fullmatch(r"v?([0-9]+)(?:\.([0-9]+)(?:\.([0-9]+)(.*))?)?", text)):
        text = ".".join(str(int(number or 0)) for number in loose.groups()[:3]) + (loose[4] or "")
    if len(text) > 256 or (match := _SEMVER.fullmatch(text)) is None:
        raise ValueError(f"{text!r} is not a semantic version, such as 1.2.0")
    return _packed("semver", match[1])


def _precedence(value: bytes) -> tuple[Any, ...]:
    release, _, prerelease = _unpacked("semver", value).partition("-")
    words = [(0, int(word)) if word.isdigit() else (1, word) for word in prerelease.split(".")]
    return *map(int, release.split(".")), not prerelease, words


def _compare(one: bytes, other: bytes) -> int:
    order: Callable[[bytes], Any] = _precedence if one.startswith(b"semver:") else _amount
    return int(order(one) > order(other)) - int(order(one) < order(other))


def _url(text: str) -> bytes:
    if not (urlsplit(text).scheme or text.startswith("/")):
        raise ValueError(f"{text!r} is not a URL")
    return _packed("url", text)


def _parts(value: bytes) -> SplitResult:
    return urlsplit(_unpacked("url", value))


def _ip(text: str) -> bytes:
    address = ipaddress.ip_address(text)
    if address.version == 6 and (address.ipv4_mapped or address.scope_id):
        raise ValueError(f"{text!r} has a zone, or is an IPv4 address in IPv6 form")
    return _packed("ip", address)


def _address(value: bytes | str) -> Any:
    return ipaddress.ip_address(_unpacked("ip", _ip(value) if isinstance(value, str) else value))


def _cidr(text: str) -> bytes:
    address, _, length = text.partition("/")
    return _packed("cidr", ipaddress.ip_interface(f"{_address(address)}/{int(length)}"))


def _interface(value: bytes | str) -> Any:
    return ipaddress.ip_interface(_unpacked("cidr", _cidr(value) if isinstance(value, str) else value))


def _contains(outer: bytes, inner: bytes | str) -> bool:
    one, other = _interface(outer).network, _interface(inner).network
    return one.version == other.version and bool(other.subnet_of(one))


def _is_global_unicast(value: bytes) -> bool:
    ip = _address(value)
    return not (
        ip.is_unspecified or ip.is_loopback or ip.is_multicast or ip.is_link_local or str(ip) == "255.255.255.255"
    )


def _find_all(text: str, pattern: str, most: int = -1) -> list[str]:
    return [match.group() for match in re2.finditer(pattern, text)][: most if most >= 0 else None]


# A name that begins with a dot is a method of its first parameter.
FUNCTIONS: tuple[tuple[str, tuple[type, ...], Callable[..., Any]], ...] = (
    ("quantity", (str,), _quantity),
    ("isQuantity", (str,), _is(_quantity)),
    *((name, (bytes,), lambda q: _compare(q, _quantity("0"))) for name in ("sign", ".sign")),
    (".isInteger", (bytes,), _is_integer),
    (".asInteger", (bytes,), _as_integer),
    (".asApproximateFloat", (bytes,), lambda q: float(_amount(q))),
    *((".add", (bytes, other), lambda a, b: _packed("quantity", _amount(a) + _amount(b))) for other in (bytes, int)),
    *((".sub", (bytes, other), lambda a, b: _packed("quantity", _amount(a) - _amount(b))) for other in (bytes, int)),
    (".compareTo", (bytes, bytes), _compare),
    (".isGreaterThan", (bytes, bytes), lambda a, b: _compare(a, b) > 0),
    (".isLessThan", (bytes, bytes), lambda a, b: _compare(a, b) < 0),
    *(("semver", parameters, _semver) for parameters in ((str,), (str, bool))),
    *(("isSemver", parameters, _is(_semver)) for parameters in ((str,), (str, bool))),
    (".major", (bytes,), lambda version: _precedence(version)[0]),
    (".minor", (bytes,), lambda version: _precedence(version)[1]),
    (".patch", (bytes,), lambda version: _precedence(version)[2]),
    (".find", (str, str), lambda text, pattern: "".join(_find_all(text, pattern, 1))),
    *((".findAll", parameters, _find_all) for parameters in ((str, str), (str, str, int))),
    (".isSorted", (list,), lambda items: items == sorted(items)),
    (".sum", (list,), sum),
    (".min", (list,), min),
    (".max", (list,), max),
    ("url", (str,), _url),
    ("isURL", (str,), _is(_url)),
    (".getScheme", (bytes,), lambda url: _parts(url).scheme),
    (".getHost", (bytes,), lambda url: _parts(url).netloc.rpartition("@")[2]),
    (".getHostname", (bytes,), lambda url: _parts(url).hostname or ""),
    (".getPort", (bytes,), lambda url: str(_parts(url).port or "")),
    (".getEscapedPath", (bytes,), lambda url: quote(_parts(url).path, safe="/%:@!$&'()*+,;=")),
    (".getQuery", (bytes,), lambda url: parse_qs(_parts(url).query, keep_blank_values=True)),
    ("ip", (str,), _ip),
    ("isIP", (str,), _is(_ip)),
    ("ip.isCanonical", (str,), lambda text: str(_address(text)) == text),
    (".family", (bytes,), lambda ip: _address(ip).version),
    (".isUnspecified", (bytes,), lambda ip: _address(ip).is_unspecified),
    (".isLoopback", (bytes,), lambda ip: _address(ip).is_loopback),
    (".isLinkLocalUnicast", (bytes,), lambda ip: _address(ip).is_link_local),
    (".isGlobalUnicast", (bytes,), _is_global_unicast),
    ("cidr", (str,), _cidr),
    ("isCIDR", (str,), _is(_cidr)),
    *((".containsIP", (bytes, ip), lambda a, b: _address(b) in _interface(a).network) for ip in (bytes, str)),
    *((".containsCIDR", (bytes, other), _contains) for other in (bytes, str)),
    (".ip", (bytes,), lambda cidr: _packed("ip", _interface(cidr).ip)),
    (".masked", (bytes,), lambda cidr: _packed("cidr", _interface(cidr).network)),
    (".prefixLength", (bytes,), lambda cidr: _interface(cidr).network.prefixlen),
)
