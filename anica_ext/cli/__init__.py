"""The `anica` command. Commands import the library only when they run, so that help is instant."""

import typer

from .apply import apply
from .console import run_with_plain_messages
from .demo import demo
from .doctor import doctor
from .reproduce import reproduce
from .separate import separate
from .sweep import sweep

app = typer.Typer(
    help="Blind source separation: recover the sources from a recording of their mixture.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(separate)
app.command()(apply)
app.command()(sweep)
app.command()(reproduce)
app.command()(doctor)


def main() -> None:
    run_with_plain_messages(lambda: app(prog_name="anica"))
