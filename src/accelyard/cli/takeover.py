"""Commands for moving from Cyborg."""

import typer

app = typer.Typer()
