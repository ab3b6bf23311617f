"""Set up logging, with the same options as Cyborg."""

import json
import logging
from datetime import UTC, datetime
from logging.handlers import WatchedFileHandler
from pathlib import Path

from accelyard.config.files import Config
from accelyard.model.errors import BadConfiguration
from accelyard.web.request_id import REQUEST_ID


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "request_id": REQUEST_ID.get(),
            "message": record.getMessage().strip(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def set_up(config: Config, program: str) -> None:
    folder, name = config.text("DEFAULT", "log_dir"), config.text("DEFAULT", "log_file")
    handler: logging.Handler = logging.StreamHandler()
    if folder or name:
        path = Path(folder or ".", name or f"accelyard-{program}.log")
        try:
            handler = WatchedFileHandler(path)
        except OSError as error:
            raise BadConfiguration(f"Cannot write the log {path}: {error.strerror}.") from None
    if config.flag("DEFAULT", "use_json"):
        handler.setFormatter(_Json())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s %(message)s", handlers=[handler])
    # Only Accelyard's loggers get the debug level, at which the libraries would log tokens.
    debug = config.flag("DEFAULT", "debug")
    logging.getLogger("accelyard").setLevel(logging.DEBUG if debug else logging.INFO)
    logging.captureWarnings(True)
    # No format shows these, and each of Nova's writes is logged.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None  # Python's manual gives this way to skip the search for the caller.
