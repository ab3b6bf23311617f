"""Images, and what a made-up FPGA shows."""

import hashlib
import uuid

from tests.support.hardware import address

EMPTY = str(uuid.UUID(int=0))
OLD, NEW, BLANK = (f"{digit * 8}-0000-4000-8000-000000000000" for digit in "12b")


def trait(function, vendor="INTEL"):
    return f"CUSTOM_FPGA_FUNCTION_ID_{vendor}_{uuid.UUID(function).hex.upper()}"


def shown(machine, bus=1):
    """Read from the tree itself, and not through a driver."""
    slot = machine.folder(address(bus)).parent
    (file,) = (*slot.rglob("afu_id"), *slot.rglob("xclbinuuid"))
    return str(uuid.UUID(file.read_text().strip()))


def upload(admin, data):
    facts = {"name": "test.img", "sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}
    begun = admin.call("POST", "/api/v1/images", facts)
    assert begun.status_code == 201, begun.text
    image = begun.json()["uuid"]
    assert admin.call("PUT", f"/api/v1/images/{image}/parts/0", data=data).status_code == 204
    return image


def ask_to_program(cloud, host, image):
    """`image` is its name, or its bytes."""
    name = upload(cloud.admin, image) if isinstance(image, bytes) else image
    path = f"/api/v1/devices/{host.name}:{address(1)}/program"
    return cloud.admin.call("POST", path, {"image": name})


def program(cloud, host, image):
    """Returns the work as it ended."""
    started = ask_to_program(cloud, host, image)
    assert started.status_code == 202, started.text
    host.work()
    return cloud.admin.get(f"/api/v1/work/{started.json()['uuid']}")
