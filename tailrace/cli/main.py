"""Running a command. Each has a module with a function `run`. Only that is imported, so that --help is quick."""

import argparse
import importlib
import os
import sys
import threading
from contextlib import suppress

from tailrace.cli.arguments import new_parser
from tailrace.ipc.imports import do_without_extras, lasting_imports
from tailrace.model.errors import StartupError


def main() -> int:
    status = _run(new_parser().parse_args())
    if any(thread.daemon for thread in threading.enumerate()):
        # It may be inside Arrow, whose threads would then wait for the dying interpreter, and it for them.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
    return status


def _run(arguments: argparse.Namespace) -> int:
    try:
        do_without_extras()
        with lasting_imports():
            command = importlib.import_module(f"tailrace.cli.{arguments.command}")
        return command.run(arguments) or 0
    except StartupError as error:
        print(f"tailrace: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        if arguments.command not in ("watch", "simulate"):
            raise
        # The reader has gone, as under `| head`. Python would complain when it flushes at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
