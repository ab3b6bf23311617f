"""Count AMD's GPUs as ROCm will in the program: it skips those that the kernel keeps from it."""

# `run` starts faster without pathlib.
# ruff: noqa: PTH112, PTH123, PTH208

import os

NODES = "/sys/class/kfd/kfd/topology/nodes"
_ROCR = "ROCR_VISIBLE_DEVICES"


def renumbered(variables: dict[str, str | None], nodes: str = NODES) -> dict[str, str | None]:
    """Turn numbers among the host's GPUs into numbers among those that this user may open."""
    ids = (variables.get(_ROCR) or "").split(",")
    if not any(map(str.isdecimal, ids)) or not os.path.isdir(nodes):
        return variables
    gpu_ids = (_gpu_id(f"{nodes}/{node}") for node in sorted(os.listdir(nodes), key=int))
    hidden = [gpu_id is None for gpu_id in gpu_ids if gpu_id != "0"]  # A CPU has the id 0.
    own = (str(int(each) - sum(hidden[: int(each)])) if each.isdecimal() else each for each in ids)
    return variables | {_ROCR: ",".join(own)}


def _gpu_id(node: str) -> str | None:
    """Return None if the node is closed to this user, as another holder's is under enforcement."""
    try:
        with open(f"{node}/gpu_id") as file:
            return file.read().strip()
    except OSError:
        return None
