"""How a job tells its caller where it is, and keeps the time of each stage."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`done` of `total` roughly equal units of `stage` are finished."""

    stage: str
    done: int
    total: int


ProgressCallback = Callable[[Progress], None]
Tick = Callable[[], None]


class Tracker:
    """Times the stages of one job and passes their progress on. An exception in the callback cancels the job."""

    def __init__(self, callback: ProgressCallback | None = None) -> None:
        self.seconds: dict[str, float] = {}
        self._callback = callback or (lambda progress: None)

    @contextmanager
    def stage(self, name: str, total: int = 1) -> Iterator[Tick]:
        """Yield a function to call after each unit of work. A stage may finish early."""
        done, started = 0, time.perf_counter()

        def tick() -> None:
            nonlocal done
            done = min(done + 1, total)
            self._callback(Progress(name, done, total))

        self._callback(Progress(name, 0, total))
        yield tick
        if done < total:
            self._callback(Progress(name, total, total))
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - started
