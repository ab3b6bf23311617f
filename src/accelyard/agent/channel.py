"""What the agent's link takes from the client's channel."""

from accelyard.client.channel import Channel
from accelyard.config.secret_files import AUTHORITY_FILE

__all__ = ["AUTHORITY_FILE", "Channel"]
