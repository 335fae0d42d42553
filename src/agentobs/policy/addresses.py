"""Parsing of URLs and email addresses as a client would read them.

Clients disagree about malformed values, so each parser returns `None` for a value that has more than one reading.
"""

import functools
import re
lazy import ipaddress
lazy import socket
lazy from email.utils import getaddresses
lazy from urllib.parse import urlsplit

from agentobs.policy.globs import Matcher, compile_lazily, compile_text_glob

MAX_ADDRESS_CHARS = 16_384

_SCHEME_PATTERN = compile_lazily(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_HOSTLESS_SCHEMES = frozenset({"file", "javascript", "data", "blob", "view-source"})
# IDNA 2003 and IDNA 2008 map the last four characters to different hosts.
_AMBIGUOUS_AUTHORITY_PATTERN = compile_lazily(r"[\\\s\0-\x1f\x7f]|@.*@|[\xdf\u03c2\u200c\u200d]")
_HOST_NAME_PATTERN = compile_lazily(r"[a-z0-9_-]++(?:\.[a-z0-9_-]++)*+")
_NUMERIC_HOST_PATTERN = compile_lazily(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)\Z")
_PLAIN_EMAIL_PATTERN = compile_lazily(r"[\w.+'=&-]++@[^\s@,;:<>()\[\]\"\\]++")


def has_scheme(text: str) -> bool:
    """Return whether `text` starts with a URL scheme followed by `://`."""
    return bool(_SCHEME_PATTERN.match(text))


def parse_host(url: str) -> str | None:
    """Return the normalized host that a client connects to for `url`, whose scheme is optional."""
    url = url.strip(" ")
    if len(url) > MAX_ADDRESS_CHARS or any(character in url for character in "\t\r\n"):
        return None
    try:
        parts = urlsplit(url if has_scheme(url) or url.startswith("//") else f"//{url}")
        _ = parts.port  # Raises `ValueError` for `https:evil.example` and `mailto:name`.
    except ValueError:
        return None
    if parts.scheme in _HOSTLESS_SCHEMES or parts.netloc.endswith(":") or not parts.hostname:
        return None
    if _AMBIGUOUS_AUTHORITY_PATTERN.search(parts.netloc) or ("@" in parts.netloc and not parts.scheme):
        return None
    return normalize_host(parts.hostname)


@functools.lru_cache(maxsize=1024)
def normalize_host(host: str) -> str | None:
    """Return `host` in lowercase ASCII without a trailing dot, or as a canonical IP address."""
    try:
        if ":" in host:
            address = ipaddress.IPv6Address(host)
            return str(address.ipv4_mapped or address)
        name = (host if host.isascii() else host.encode("idna").decode()).lower().removesuffix(".")
        if not _HOST_NAME_PATTERN.fullmatch(name):
            return None
        # `inet_aton` reads the octal, hexadecimal and shortened forms that clients accept, such as `0x7f.1`.
        return socket.inet_ntoa(socket.inet_aton(name)) if _NUMERIC_HOST_PATTERN.search(name) else name
    except ValueError, OSError:
        return None


def parse_email_addresses(recipients: str) -> list[str] | None:
    """Return the addresses in the header value `recipients`, each with a normalized domain."""
    if len(recipients) > MAX_ADDRESS_CHARS or not recipients.isprintable():
        return None
    if _PLAIN_EMAIL_PATTERN.fullmatch(recipients):
        addresses = [recipients]
    else:
        addresses = [address for _, address in getaddresses([recipients.replace(";", ",").strip(", ")])]
    # An `@` outside the addresses is in a display name or comment, which a simpler client reads as a recipient.
    if len(addresses) != recipients.count("@") or not all(map(_PLAIN_EMAIL_PATTERN.fullmatch, addresses)):
        return None
    normalized_addresses = []
    for address in addresses:
        local_part, _, domain = address.partition("@")
        if _AMBIGUOUS_AUTHORITY_PATTERN.search(domain) or (host := normalize_host(domain)) is None:
            return None
        normalized_addresses.append(f"{local_part}@{host}")
    return normalized_addresses or None


@functools.lru_cache(maxsize=1024)
def compile_host_patterns(*patterns: str) -> Matcher:
    """Return a matcher for normalized hosts from `patterns`, each a host glob or a network such as `10.0.0.0/8`.

    Raises:
        ValueError: A pattern can match no host.
    """
    networks, globs = [], []
    for pattern in map(str.strip, patterns):
        try:
            networks.append(ipaddress.ip_network(pattern.strip("[]"), strict=False))
        except ValueError:
            globs.append(_normalize_host_glob(pattern))
    matches_glob = compile_text_glob(*globs)

    def matches_host(host: str) -> bool:
        if networks and (":" in host or _NUMERIC_HOST_PATTERN.search(host)):
            address = ipaddress.ip_address(host)
            return any(address in network for network in networks) or matches_glob(host)
        return matches_glob(host)

    return matches_host


def _normalize_host_glob(pattern: str) -> str:
    labels = [
        label.lower() if label.isascii() else label.encode("idna").decode()
        for label in pattern.removesuffix(".").split(".")
    ]
    if not _HOST_NAME_PATTERN.fullmatch(re.sub(r"[*?]", "x", glob := ".".join(labels))):
        # The pattern is omitted because a URL may contain a password.
        raise ValueError('expected a host such as "*.shop.example", without a scheme, user, port or path')
    return glob
