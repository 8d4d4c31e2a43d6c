"""Keeps a service without keys from other machines, and from other sites' pages in its user's browser."""

import ipaddress
import re
import socket

from modelkiln.models.common.errors import Forbidden, Invalid, quote
from modelkiln.models.common.settings import Settings

AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d*)?")


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    if address := _address(name):
        return address.is_loopback
    return name == "localhost" or name.endswith(".localhost")


def check_exposure(settings: Settings, *, has_keys: bool) -> None:
    """Refuse to serve other machines without a key, unless `no_auth` says to."""
    if not (has_keys or settings.no_auth or _is_loopback(settings.host.lower())):
        raise Invalid(
            f"There is no API key, so anyone who reaches {quote(settings.host)} could train, read and "
            "delete. Make one with `modelkiln keys create --scope admin`, or accept that with --no-auth."
        )


def _host_name(authority: str) -> str:
    match = AUTHORITY.fullmatch(authority)
    return match[1] or match[2] if match else ""


def check_caller(host: str, origin: str | None, settings: Settings) -> None:
    """Refuse another site's Host or Origin, against DNS rebinding and cross-site requests."""
    allowed = {_host_name(name.lower()) for name in settings.allowed_hosts} - {""}
    host = host.lower()
    name = _host_name(host)
    # No site owns a bare address, or a name without a dot, such as a container's.
    nearby = (
        bool(_address(name)) or (name.isascii() and "." not in name) or name == socket.gethostname().lower()
    )
    anywhere = "*" in settings.allowed_hosts
    if host and not (
        anywhere or name in allowed or _is_loopback(name) or (settings.no_auth and name and nearby)
    ):
        raise Forbidden(
            f"This service has no keys, and is not known as {quote(host)}. Call it as localhost, add the "
            "name to MODELKILN_ALLOWED_HOSTS, or make a key.",
            code="foreign_host",
        )
    if origin is None or {"*", origin, f"{origin}/"}.intersection(settings.cors_origins):
        return
    site = origin.lower().partition("://")[2]
    if not site or (site != host and _host_name(site) not in allowed):
        raise Forbidden(
            f"This service has no keys, so pages of {quote(origin)} may not call it. To let them, add that "
            "origin to MODELKILN_CORS_ORIGINS.",
            code="foreign_origin",
        )
