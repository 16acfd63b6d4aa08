"""Check a server's or a proxy's address, and find the proxy that the environment gives for a server."""

import os
import re
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from ...events.errors import MusterError

_PORTS = {"http": 80, "https": 443}


def checked_url(text: str, name: str) -> str:
    """The error does not quote it, since it may hold a password."""
    with suppress(ValueError):
        url = urlsplit(text := text.strip())
        if url.scheme in _PORTS and url.hostname and url.port != 0 and not re.search(r"\s", text):
            return text
    socks = "; Muster cannot use a SOCKS proxy" if text.lower().startswith("socks") else ""
    raise MusterError(f"{name} must be like https://HOST:PORT or http://HOST:PORT{socks}")


def environment_proxy(server: str) -> str | None:
    """By Go's rules, which unlike Python's know address ranges and never send loopback to a proxy."""
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or _PORTS[url.scheme]
    name = f"{url.scheme.upper()}_PROXY"
    proxy, exempt = (os.environ.get(each) or os.environ.get(each.lower(), "") for each in (name, "NO_PROXY"))
    rules = ["127.0.0.0/8", "::1", *exempt.lower().split(",")]
    if not proxy or host == "localhost" or any(_exempts(rule.strip(), host, port) for rule in rules):
        return None
    return checked_url(proxy if "://" in proxy else f"http://{proxy}", f"unless $NO_PROXY has {host}, ${name}")


def _exempts(rule: str, host: str, port: int) -> bool:
    if rule == "*":
        return True
    if with_port := re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", rule):
        if int(with_port[3]) != port:
            return False
        rule = with_port[1] or with_port[2]
    with suppress(ValueError):
        return ip_address(host) in ip_network(rule, strict=False)
    if rule.startswith((".", "*.")):
        return host.endswith(rule.removeprefix("*"))
    return bool(rule) and f".{host}".endswith(f".{rule}")
