"""The command line. Each command imports the library only when it runs, so that --help is instant."""

import gc
import os
import signal
import sys
import warnings
from contextlib import suppress
from typing import Any

import click
from click.shell_completion import CompletionItem

from envbisect import __version__
from envbisect.cli.benches import benches
from envbisect.cli.bisect import bisect
from envbisect.cli.cache import cache
from envbisect.cli.check import check
from envbisect.cli.diff import diff
from envbisect.cli.doctor import doctor
from envbisect.cli.examples import examples
from envbisect.cli.export import export
from envbisect.cli.inspect import inspect
from envbisect.cli.matrix import matrix
from envbisect.cli.profile import profile
from envbisect.cli.report import report
from envbisect.errors import EnvbisectError, printable
from envbisect.masking import masked

INTERRUPTED = 130
_BEYOND_LINUX = {"darwin": ("examples", "benches", "inspect", "report", "cache"), "win32": ("examples",)}
_ONLY_ASK = frozenset(("--help", "-h", "--version"))


class _BisectByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, "--help", "-h", "--version"):
            args = ["bisect", *args]
        works = _BEYOND_LINUX.get(sys.platform, ()) if sys.platform != "linux" else self.commands
        if args and args[0] not in works and _ONLY_ASK.isdisjoint(args):
            way = "in WSL2" if sys.platform == "win32" else "in a container"
            _fail(f"Error: 'envbisect {args[0]}' needs Linux. Run it {way}, as the README shows.", 1)
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """A file may stand where a command does."""
        return super().shell_complete(ctx, incomplete) or [CompletionItem(incomplete, type="file")]

    def invoke(self, ctx: click.Context) -> Any:
        from envbisect import strays

        # All end a run as Ctrl-C does, so that no build and no stopped benchmark process stays behind.
        for number in (own for own in signal.Signals if own.name in ("SIGINT", "SIGTERM", "SIGHUP")):
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                signal.signal(number, strays.interrupt)
        try:
            return super().invoke(ctx)
        except EnvbisectError as error:
            _fail(f"Error: {error}", error.exit_code)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            from envbisect.store.cache import Cache

            own = Cache.default()
            advice = own.advice(error) if str(own.root) in str(error) else ""
            usual = "Check the free space and the permissions there, then run the same command again."
            _fail(f"Error: {error}\n{advice or usual}", 1)
        except KeyboardInterrupt:
            _fail("Interrupted. The same command goes on from here.", INTERRUPTED)


def _fail(message: str, exit_code: int) -> None:
    click.echo(printable(masked(message)), err=True)
    sys.exit(exit_code)


@click.group(cls=_BisectByDefault, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="envbisect")
def main() -> None:
    """Find the package that made an environment slower, broke it, or changed its results.

    \b
      envbisect torch==2.1.2 torch==2.3.0 --script post.py
      envbisect old.yml new.yml --script "train.py --config base.yaml"
      envbisect pandas==2.0.3 pandas==2.1.1 --setup "import pandas" --stmt "pandas.Series(range(99))"
      envbisect old.yml new.yml --command "pytest -q" --find failure
      envbisect old.yml new.yml --script train.py --find difference
      envbisect old.yml new.yml --bench unet3d
      envbisect env.yml --old-date 2025-03-01 --bench unet3d
      envbisect uv.lock@HEAD~1 uv.lock --command "pytest -q"
      envbisect profile env.yml --script train.py
      envbisect check new.sif --baseline current.sif --bisect
      envbisect matrix base.yml --vary pytorch=2.3,2.5 --vary cuda=11.8,12.6 --bench unet3d

    'bisect' is the default command; 'envbisect bisect --help' lists its options.

    \b
    Exit codes: 0 culprit found or check passed, 1 could not build or run, 2 bad input,
    3 no slowdown or not reproduced, 4 inconclusive, 5 check failed.
    """


for command in (bisect, diff, inspect, profile, matrix, check, report, export, benches, examples, cache, doctor):
    main.add_command(command)


def run() -> None:
    """The program. It ends without Python's own shutdown, which one of rattler's threads can turn into an abort, and
    so into a wrong exit code. All that needs cleaning up has been by then."""
    gc.set_threshold(50_000)  # imports and index pages make many objects, and few cycles
    warnings.simplefilter("ignore")  # PYTHONWARNINGS=error is meant for the workload, and not for our libraries
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # it was closed, and the next file that we open would take its place
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            setattr(sys, name, os.fdopen(number, "w" if number else "r"))
    try:
        main(prog_name="envbisect")
    except SystemExit as ending:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        os._exit(int(ending.code or 0))
