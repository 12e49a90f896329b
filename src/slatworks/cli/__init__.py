"""The command line: thin, over the public API. PyTorch is imported only once a command runs, so help is quick."""

import os
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from slatworks.cli.commands import app
from slatworks.cli.console import say
from slatworks.cli.values import rejoined
from slatworks.errors import SlatworksError

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")  # PyTorch's allocators' words


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status: 1 for a failure, 2 for wrong usage and 130 after Ctrl-C."""
    tokens = rejoined(sys.argv[1:] if arguments is None else arguments)
    try:
        app(tokens)
    except CycloptsError as error:
        command = " ".join(["slatworks", *(error.command_chain or ())])
        say(f"error: {' '.join(str(error).split())}\nSee `{command} --help`.")
        return 2
    except KeyboardInterrupt:
        say("Interrupted.")
        return 130
    except Exception as error:
        if os.environ.get("SLATWORKS_TRACEBACK"):
            raise
        say(f"error: {_explain(error)}")
        return 1
    return 0


def _explain(error: Exception) -> str:
    if isinstance(error, SlatworksError):
        return str(error)
    if isinstance(error, MemoryError) or any(words in str(error) for words in _OUT_OF_MEMORY):
        return "Out of memory. Close other programs, or try a smaller --size or --width, or another --device."
    summary = str(error).strip().partition("\n")[0]
    return f"Unexpected {type(error).__name__}: {summary}\nSet SLATWORKS_TRACEBACK=1 for details to report."
