"""Messages and progress, all on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from slatworks.progress import Progress, ProgressCallback

SECONDS_BETWEEN_LINES = 10


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress_display() -> Iterator[ProgressCallback]:
    """Bars on a terminal, and occasional plain lines anywhere else."""
    if not sys.stderr.isatty():
        yield ProgressLines()
        return

    from rich import progress as bars
    from rich.console import Console

    remaining = bars.TimeRemainingColumn(elapsed_when_finished=True)
    columns = "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn(), remaining
    # One step can take minutes, and the time left is unknown unless the estimate looks back over several.
    with bars.Progress(*columns, console=Console(stderr=True), speed_estimate_period=3600) as display:
        tasks: dict[str, bars.TaskID] = {}

        def show(progress: Progress) -> None:
            if progress.stage not in tasks:
                tasks[progress.stage] = display.add_task(progress.stage, total=progress.total)
            elif progress.done == 0:
                display.reset(tasks[progress.stage], total=progress.total)
            display.update(tasks[progress.stage], completed=progress.done)

        yield show


class ProgressLines:
    """A line when a stage ends, and now and then while it runs."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._started: dict[str, float] = {}
        self._last_line = clock()

    def __call__(self, progress: Progress) -> None:
        now = self._clock()
        if progress.done == 0:
            self._started[progress.stage] = now
            return
        elapsed = now - self._started[progress.stage]
        if progress.done == progress.total:
            say(f"{progress.stage}: done in {elapsed:.1f} s")
        elif now - self._last_line >= SECONDS_BETWEEN_LINES:
            left = timedelta(seconds=round(elapsed * (progress.total / progress.done - 1)))
            say(f"{progress.stage}: {progress.done}/{progress.total}, {left} left")
        else:
            return
        self._last_line = now
