"""Where the dashboard is served, besides the API's own port."""

from oslo_config import cfg

from accelyard.config.files import Config

SPARE_PORT = 6680
# Browsers refuse these, which IRC uses. Cyborg's port is among them.
_REFUSED = range(6665, 6670)


def own_port(config: Config, api_port: int) -> int | None:
    """None if it needs none. 0 takes any."""
    port: int | None = config.get("dashboard", cfg.PortOpt("port"))
    if port is not None:
        return None if port == api_port else port
    return SPARE_PORT if api_port in _REFUSED else None
