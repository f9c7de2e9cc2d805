"""From the way a command ends to its exit status, its message and its JSON."""

import contextlib
import gc
import json
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import click

from hca_flows.runtime.services.environment import collect_garbage_less_often, private_environment

SOME_FAILED, WRONG_USAGE, REGRESSION, BROKEN_OFF, CRASHED, INTERRUPTED = 1, 2, 3, 4, 5, 130


class Program(click.Group):
    """Exits with the status that its command returns, or the one that its error calls for.

    Left alone, Python and click would exit with 1 for many errors, and that status is taken.
    """

    def main(self, args: Sequence[str] | None = None, *more: Any, **extra: Any) -> NoReturn:
        signals = []

        def interrupt(number: int, frame: object) -> None:
            signals.append(number)  # a library that is cut short may raise something else
            raise KeyboardInterrupt

        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, interrupt)
        try:
            status = super().main(args, *more, **{**extra, "standalone_mode": False})
            gc.freeze()  # or Python would go over every object once more as it ends
            sys.exit(status)
        except click.ClickException as error:
            error.show()
            status, message = WRONG_USAGE, error.format_message()
        except (Exception, KeyboardInterrupt) as error:
            status, message = _explained(KeyboardInterrupt() if signals else error)
            click.echo(f"hca: {message}", err=True)
        if "--json" in (sys.argv[1:] if args is None else args):
            click.echo(json.dumps({"error": message, "status": status}))
        sys.exit(status)

    def add_command(self, command: click.Command, name: str | None = None) -> None:
        # Around the command's work alone, since its --help is printed as its flags are read.
        for each in getattr(command, "commands", {"": command}).values():
            each.callback = _prints_to_standard_error()(each.callback)
        super().add_command(command, name)

    def invoke(self, context: click.Context) -> Any:
        collect_garbage_less_often()
        context.obj = sys.stdout
        try:
            with private_environment():
                return super().invoke(context)
        except BrokenPipeError:  # as under `| head`
            return 128 + signal.SIGPIPE
        except SystemExit as error:
            raise RuntimeError(f"a plug-in or library called sys.exit({error.code!r})") from error


@contextlib.contextmanager
def _prints_to_standard_error() -> Iterator[None]:
    """A plug-in may print, and standard output is for results alone."""
    with contextlib.redirect_stdout(sys.stderr):
        yield


def standard_output() -> Any:
    return click.get_current_context().obj


def echo(text: str) -> None:
    click.echo(text, standard_output())


def _explained(error: BaseException) -> tuple[int, str]:
    from hca_flows.errors import USAGE_ERRORS, BrokenOffError, classified

    if isinstance(error, KeyboardInterrupt | click.Abort):
        return INTERRUPTED, "interrupted. The same command resumes the run."
    known = classified(error)
    if isinstance(known, BrokenOffError):
        return BROKEN_OFF, f"broke off: {known}. Once that is over, the same command resumes it."
    return WRONG_USAGE if isinstance(known, USAGE_ERRORS) else CRASHED, str(known)
