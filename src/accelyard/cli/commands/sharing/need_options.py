"""The options by which every command asks for cards."""

from typing import Annotated, Any

import typer

from accelyard.cli.batch import joined

Count = Annotated[
    int | None, typer.Option("--count", "-n", metavar="N", help="How many cards. Default: 1.")
]
Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="Such as h100. Repeat it to take any of several, the first by preference.",
    ),
]
MinMemory = Annotated[
    str | None,
    typer.Option("--min-memory", metavar="SIZE", help="The least for each card, such as 40G."),
]
Vendor = Annotated[str | None, typer.Option("--vendor", help="Such as nvidia or amd.")]
MixedModels = Annotated[
    bool, typer.Option("--mixed-models", help="The cards need not be of one model.")
]
Linked = Annotated[
    bool, typer.Option("--linked", help="The cards must be linked by NVLink or xGMI.")
]
NearNic = Annotated[
    bool, typer.Option("--near-nic", help="Each card must share a PCIe switch with an RDMA NIC.")
]


def need_body(
    *,
    count: int | None,
    models: list[str] | None,
    min_memory: str | None,
    vendor: str | None,
    selectors: list[str] | None,
    mixed_models: bool,
    linked: bool = False,
    near_nic: bool = False,
) -> dict[str, Any]:
    """Return the options that were given, as the API names them. The server reads their text."""
    fields = {
        "count": count,
        "models": models or None,
        "min_memory": min_memory,
        "vendor": vendor,
        "selector": joined(selectors),
        "mixed_models": mixed_models or None,
        "linked": linked or None,
        "near_nic": near_nic or None,
    }
    return {name: value for name, value in fields.items() if value is not None}
