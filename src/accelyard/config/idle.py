"""Read what is to happen to idle claims."""

from datetime import timedelta

from accelyard.config.files import Config
from accelyard.model.use.idle import IdlePolicy


def read_idle(config: Config) -> IdlePolicy:
    end_after: int | None = config.get("idle", "end_after")
    return IdlePolicy(
        after=timedelta(seconds=config.number("idle", "warn_after")),
        end_after=timedelta(seconds=end_after) if end_after else None,
    )
