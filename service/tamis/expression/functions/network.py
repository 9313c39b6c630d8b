"""Addresses"""

import ipaddress
import re
from typing import Any
from urllib.parse import urlsplit

from tamis.expression.functions.declaration import function
from tamis.expression.values import EvaluationError, leaves, require_text

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_LABEL = re.compile(r"(?!-)[\w-]{1,63}(?<!-)")
_LOCAL_PART = re.compile(r"[\w!#$%&'*+/=?^`{|}~-]+")
_NOT_IN_URL = re.compile(r"[\s\x00-\x1f\x7f\\]")


def _network(cidr: Any) -> Network:
    try:
        return ipaddress.ip_network(require_text(cidr), strict=False)
    except ValueError:
        raise EvaluationError(
            "a range of addresses", cidr, fix="write it as 10.0.0.0/8 or 2001:db8::/32"
        ) from None


def _address(text: Any) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text) if isinstance(text, str) else None
    except ValueError:
        return None


def _is_domain(name: str) -> bool:
    labels = name.split(".")
    return len(name) <= 253 and all(map(_LABEL.fullmatch, labels)) and not labels[-1].isdigit()


def _scheme_and_host(url: str) -> tuple[str, str | None]:
    """Return a URL's scheme and its host, which is None if invalid.

    A backslash or a space in the authority makes the host invalid, because browsers and `urlsplit` disagree
    on the host of such a URL.
    """
    try:
        parts = urlsplit(url)
        _ = parts.port  # raises ValueError for an invalid port
    except ValueError:
        return "", None
    host = parts.hostname or ""
    valid = not _NOT_IN_URL.search(parts.netloc) and (_is_domain(host.removesuffix(".")) or _address(host))
    return parts.scheme, host if valid else None


@function(
    "cidr_match(address, range)",
    {'cidr_match("10.1.2.3", "10.0.0.0/8")': True},
    prepare={1: _network},
    boolean=True,
    effort=30,
)
def cidr_match(addresses: Any, network: Network) -> bool:
    """Whether an IPv4 or IPv6 address, or any in an array, is in the range. A bad address is not."""
    for address in filter(None, map(_address, leaves(addresses))):
        mapped = getattr(address, "ipv4_mapped", None)
        if address in network or (mapped and mapped in network):
            return True
    return False


@function("url_host(url)", {'url_host("https://Shop.example.com:8443/a")': "shop.example.com"}, effort=30)
def url_host(url: Any) -> str | None:
    """The host in lower case, or null if the text is not a URL with one."""
    return None if url is None else _scheme_and_host(require_text(url))[1]


@function(
    "is_url(text)",
    {'is_url("https://example.com")': True, 'is_url("example.com")': False},
    boolean=True,
    effort=30,
)
def is_url(text: Any) -> bool:
    """Whether it is a URL with a scheme, a valid host and no spaces."""
    if text is None:
        return False
    url = require_text(text)
    return not _NOT_IN_URL.search(url) and all(_scheme_and_host(url))


@function("is_email(text)", {'is_email("ana@example.com")': True}, boolean=True, effort=10)
def is_email(text: Any) -> bool:
    """Whether it has the form of an e-mail address, with a dot in its domain."""
    if text is None:
        return False
    local, _, domain = require_text(text).partition("@")
    valid_local = len(local) <= 64 and all(map(_LOCAL_PART.fullmatch, local.split(".")))
    return valid_local and "." in domain and "_" not in domain and _is_domain(domain)
