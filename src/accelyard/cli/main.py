"""The `accelyard` command."""

import errno
import io
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from accelyard.cli import arguments, claim_shell, exits
from accelyard.cli.commands.index import AllCommands
from accelyard.cli.options import ConfigFiles, Format, OutputFormat, Root, StateDir
from accelyard.model.errors import (
    AccelyardError,
)

app = typer.Typer(
    cls=AllCommands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

CLIENTS = {
    "device",
    "host",
    "profile",
    "claim",
    "quota",
    "export",
    "apply",
    "run",
    "reservation",
    "loan",
    "queue",
    "user",
    "login",
    "logout",
    "whoami",
    "dashboard",
    "free",
    "fault",
    "breaker",
    "capacity",
    "holds",
    "usage",
    "events",
    "doctor",
    "versions",
    "notify",
    "demo",
}


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"accelyard {version('accelyard')}")
        raise typer.Exit


@app.callback()
def _top(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Knows every accelerator in a fleet, and hands each to one holder at a time.

    To look around, run: accelyard serve --demo

    A server's clients exit with 2 for bad input, 3 if something is not found, 4 if it is not
    allowed, 5 if there is no room or a conflict, 6 if the server cannot be reached, and else 1.
    """


@app.command()
def serve(
    config_files: ConfigFiles = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Default: [api] port, or else 6666. 0 takes any."),
    ] = None,
    state_dir: StateDir = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, max=64, metavar="N", help="Processes on the port. Default: [api] workers, or 1."
        ),
    ] = None,
    with_agent: Annotated[
        bool, typer.Option("--with-agent", help="Also manage this machine's own devices.")
    ] = False,
    demo: Annotated[bool, typer.Option("--demo", help="Add a simulated fleet.")] = False,
    demo_hosts: Annotated[
        int | None,
        typer.Option(min=1, max=10000, metavar="N", help="Simulate N hosts of 8 GPUs instead."),
    ] = None,
    demo_pace: Annotated[
        int,
        typer.Option(
            min=0,
            max=86400,
            metavar="SECONDS",
            help="How often a claim comes or goes in the demo's mixed fleet. With 0, none does.",
        ),
    ] = 20,
) -> None:
    """Run the server. With no configuration: SQLite, loopback and local tokens."""
    from accelyard.cli.commands.serve import run

    demo = demo or demo_hosts is not None
    run(
        config_files or [],
        port,
        state_dir,
        workers=workers,
        with_agent=with_agent,
        demo=demo,
        hosts=demo_hosts,
        pace=demo_pace,
    )


@app.command()
def agent(
    config_files: ConfigFiles = None,
    server: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Default: the accelerator entry in Keystone's catalog."),
    ] = None,
    join_token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A copy of the server's join-token, needed only to enrol. "
            "Default: enrol as the service user in the configuration.",
        ),
    ] = None,
    state_dir: StateDir = None,
    root: Root = Path("/"),
    enforce_only: Annotated[
        bool,
        typer.Option(
            "--enforce-only", help="Only close the cards as the agent last did, as at a boot."
        ),
    ] = False,
) -> None:
    """Report this host's devices to the server, and program and clean them when it asks."""
    from accelyard.cli.commands import agent as command

    if enforce_only:
        command.enforce_only(config_files or [], state_dir, root)
    else:
        command.run(config_files or [], server, join_token_file, state_dir, root)


@app.command()
def discover(
    config_files: ConfigFiles = None,
    state_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The agent's, which holds the vGPU types that were chosen. "
            "Default: state_path, or else /var/lib/accelyard-agent.",
        ),
    ] = None,
    root: Root = Path("/"),
    output: OutputFormat = Format.TABLE,
) -> None:
    """Show what an agent would report here. Needs no server, and changes nothing."""
    from accelyard.cli.commands.discover import run

    if not run(config_files or [], state_dir, root, output):
        raise typer.Exit(1)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A reason may have letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    words, code = sys.argv[1:], 1
    if for_eval := words[:1] != ["run"] and claim_shell.is_expected(words):
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        code = _run(words)
    finally:
        if for_eval and code:
            with suppress(OSError):
                os.write(1, f"{claim_shell.failure(code)}\n".encode())
    sys.exit(code)


def _run(words: list[str]) -> int:
    """Run the command, print any error, and return the exit code."""
    is_client = set(words[:1]) <= CLIENTS
    command = typer.main.get_command(app)
    try:
        try:
            if (is_client and words[:1] != ["run"]) or words[0] == "token":
                arguments.refuse_repeats(command, words)
            command(words, prog_name="accelyard")
        finally:
            sys.stdout.flush()
    except SystemExit as ended:
        return int(ended.code or 0)
    except AccelyardError as error:
        print(f"error: {error}", file=sys.stderr)
        return exits.code_for(error) if is_client else 1
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # A broken pipe is normal, as after `| head`.
            print(f"error: {_explained(error)}", file=sys.stderr)
        # Python would try again, as it exits, to write what is left.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 1
    return 0


def _explained(error: OSError) -> str:
    unwritten = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename
    return f"Cannot write the output: {error.strerror}." if unwritten else str(error)
