"""A progress bar for long fits, in terminals and notebooks only."""

from __future__ import annotations

import sys
import time
from typing import Any

_QUIET_SECONDS = 1.0  # A fit that ends sooner shows nothing.


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class Progress:
    """`wanted` is True, False, or None for wherever a person is watching."""

    def __init__(self, wanted: bool | None) -> None:
        watched = _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
        self._enabled = watched if wanted is None else wanted
        self._from = time.monotonic() + (0.0 if wanted else _QUIET_SECONDS)
        self._bar: Any = None

    def show(self, stage: str, done: float, total: float | None) -> None:
        if not self._enabled or time.monotonic() < self._from:
            return
        if self._bar is None:
            from rich import console, progress

            screen = console.Console(stderr=True)
            self._bar = progress.Progress(
                console=screen, transient=screen.is_terminal or screen.is_jupyter,
                auto_refresh=False, redirect_stdout=False, redirect_stderr=False,
            )  # fmt: skip
            self._bar.start()
        if not self._bar.tasks or self._bar.tasks[0].description != stage:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(stage, total=total)
        self._bar.update(self._bar.task_ids[0], completed=done, refresh=True)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()
