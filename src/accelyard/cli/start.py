"""The entry point. A plain `run` starts here, without the other commands and their libraries."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        _run_if_plain(sys.argv[2:])
    from accelyard.cli import main as every_command

    every_command.main()


def _run_if_plain(words: list[str]) -> None:
    from accelyard.cli import exits
    from accelyard.cli.running import options, session
    from accelyard.model.errors import AccelyardError

    if parsed := options.parse(words):
        command, body = parsed
        state_dir, no_wait = body.pop("state_dir", None), body.pop("no_wait", False)
        try:
            session.run(command, body, state_dir=state_dir, no_wait=no_wait)
        except AccelyardError as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(exits.code_for(error))
