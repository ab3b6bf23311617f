"""IP addresses, as sockets and proxies spell them."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address

_WITH_PORT = re.compile(r"\[(.*)\](?::\d+)?|([\d.]+):\d+")


def parse_address(text: str) -> IPv4Address | IPv6Address | None:
    """Parse an IP address, dropping any port or zone. Return None if the text is none.

    An IPv4 peer of a socket of both families is returned as IPv4.
    """
    if match := _WITH_PORT.fullmatch(text := text.strip()):
        text = match[1] or match[2] or ""
    try:
        address = ip_address(text)
    except ValueError:
        return None
    if isinstance(address, IPv4Address):
        return address
    # Python takes any text after % for a zone, and would tell two addresses apart by it.
    return address.ipv4_mapped or IPv6Address(int(address))


def is_loopback(host: str) -> bool:
    address = parse_address(host)
    return address.is_loopback if address else host.lower() == "localhost"
