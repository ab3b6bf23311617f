"""The options for stock agents, which mean what they do in Cyborg."""

import socket

from accelyard.config.files import Config
from accelyard.model.stock import RpcSettings


def read_rpc(config: Config) -> RpcSettings | None:
    """None if the server is to stay off the broker."""
    if config.flag("conductor", "stock_agents") is False:
        return None
    if not (url := config.text("DEFAULT", "transport_url")):
        return None
    return RpcSettings(
        transport_url=url,
        exchange=config.text("DEFAULT", "control_exchange") or "cyborg",
        host=config.text("DEFAULT", "host") or socket.gethostname(),
        call_timeout=config.number("DEFAULT", "rpc_response_timeout", 60, 1, 86400),
        program_timeout=config.number("fpga", "program_timeout", 180, 1, 86400),
    )
