"""Made-up FPGA images that suit the made-up cards: real headers before a meaningless payload."""

import json
import struct
import uuid

INTERFACE = "69528db6-eb31-577a-8c36-68f9faa081f6"
NLB_400 = "d8424dc4-a4a3-c413-f89e-433683f9040b"
PLATFORM = "xilinx_u250_gen3x16_xdma_4_1_202210_1"
_PAYLOAD = b"made up " * 512


def gbs(function: str = NLB_400, interface: str = INTERFACE, payload: bytes = _PAYLOAD) -> bytes:
    clusters = [{"accelerator-type-uuid": function, "name": "made_up"}]
    afu = {"interface-uuid": interface, "accelerator-clusters": clusters}
    text = json.dumps({"version": 1, "afu-image": afu}).encode()
    return b"XeonFPGA\xb7GBSv001" + struct.pack("<I", len(text)) + text + payload


def signed(content: bytes = _PAYLOAD, kind: int = 2, action: int = 0) -> bytes:
    """Put Intel's signing header before the content. The defaults mark a tenant's image."""
    header = struct.pack("<IIBB", 0xB6EAFD19, len(content), kind, action)
    return header.ljust(1024, b"\0") + content


def xclbin(function: str = NLB_400, interface: str = INTERFACE, section: int = 0) -> bytes:
    header = bytearray(496)
    struct.pack_into("<8si", header, 0, b"xclbin2", -1)
    struct.pack_into("<Q", header, 304, len(header) + len(_PAYLOAD))
    names = (uuid.UUID(interface).bytes, PLATFORM.encode(), uuid.UUID(function).bytes)
    struct.pack_into("<16s64s16s", header, 336, *names)
    struct.pack_into("<I", header, 448, 1)
    struct.pack_into("<I20xQQ", header, 456, section, len(header), len(_PAYLOAD))
    return bytes(header) + _PAYLOAD


def older_xclbin(*interfaces: str, in_header: str = "0" * 32) -> bytes:
    """Give the interfaces in a device tree, as Vitis did before 2023, and another platform name."""
    children = (_node(f"@{index}", _interface_uuid(text)) for index, text in enumerate(interfaces))
    body = _node("", _node("other", _interface_uuid("1" * 32)), _node("interfaces", *children))
    body, strings = body + b"\0\0\0\x09", b"interface_uuid\0"
    size = 56 + len(body) + len(strings)
    sizes = (size, 56, size - len(strings), 40, 17, 16, 0, len(strings), len(body))
    tree = struct.pack(">10I16x", 0xD00DFEED, *sizes) + body + strings
    image = bytearray(xclbin(interface=in_header)[:496])
    struct.pack_into("<Q", image, 304, 496 + len(tree))
    struct.pack_into("64s", image, 352, b"xilinx_u250_gen3x16_xdma_3_1_202020_1")
    struct.pack_into("<I20xQQ", image, 456, 20, 496, len(tree))
    return bytes(image) + tree


def _node(name: str, *contents: bytes) -> bytes:
    ended = name.encode() + b"\0"
    return b"\0\0\0\1" + ended + bytes(-len(ended) % 4) + b"".join(contents) + b"\0\0\0\2"


def _interface_uuid(text: str) -> bytes:
    return struct.pack(">III36s", 3, 33, 0, text.encode())
