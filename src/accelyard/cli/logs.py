"""Logging, by the options that Cyborg has for it."""

import logging
from logging.handlers import WatchedFileHandler
from pathlib import Path

from accelyard.config.files import Config
from accelyard.model.errors import BadConfiguration


def set_up(config: Config, program: str) -> None:
    folder, name = config.text("DEFAULT", "log_dir"), config.text("DEFAULT", "log_file")
    handler: logging.Handler = logging.StreamHandler()
    if folder or name:
        path = Path(folder or ".", name or f"accelyard-{program}.log")
        try:
            handler = WatchedFileHandler(path)
        except OSError as error:
            raise BadConfiguration(f"Cannot write the log {path}: {error.strerror}.") from None
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s %(message)s", handlers=[handler])
    # Only ours: at their debug level the libraries log requests, tokens and all.
    debug = config.flag("DEFAULT", "debug")
    logging.getLogger("accelyard").setLevel(logging.DEBUG if debug else logging.INFO)
    logging.captureWarnings(True)
