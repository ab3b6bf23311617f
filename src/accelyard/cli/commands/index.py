"""Which module has which command. A module is imported only when one of its commands is named."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

# In the order of --help. A module's `app` is a group with that name if it has a help text, and
# otherwise its commands stand at the top.
MODULES = {
    "device": "device",
    "host": "host",
    "profile": "profile",
    "sharing.claim": "claim",
    "sharing.reservation": "reservation",
    "sharing.loan": "loan",
    "sharing.queue": "queue",
    "sharing.user": "user",
    "sharing.login": "login logout whoami dashboard free",
    "sharing.run": "run",
    "sharing.quota": "quota",
    "layouts.as_code": "export apply",
    "fault": "fault",
    "breaker": "breaker",
    "reports": "capacity holds usage events doctor versions",
    "sharing.use": "idle unclaimed",
    "notify": "notify",
    "demo": "demo",
    "import_cyborg": "import-cyborg holds-since-import",
    "token": "token",
    "enrolment": "enrolment",
    "authority": "authority",
    "config": "config",
    "db": "db",
}
_MODULE_OF = {name: module for module, names in MODULES.items() for name in names.split()}


def commands_of(module: str) -> Mapping[str, Any]:
    app = import_module(f"accelyard.cli.commands.{module}").app
    top = typer.Typer(rich_markup_mode=None)
    if isinstance(app.info.help, str):
        top.add_typer(app, name=MODULES[module])
    else:
        top.add_typer(app)
    return typer.main.get_group(top).commands


class _Commands(Mapping[str, Any]):
    def __init__(self, loaded: Mapping[str, Any]) -> None:
        self._names = [*loaded, *_MODULE_OF]
        self._loaded = dict(loaded)

    def __getitem__(self, name: str) -> Any:
        if name not in self._loaded:
            self._loaded.update(commands_of(_MODULE_OF[name]))
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class AllCommands(TyperGroup):
    """The top group: its own commands, and those of `MODULES`."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = _Commands(self.commands)  # type: ignore[assignment]
