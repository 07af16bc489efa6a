"""The threads, the device and the executor that one fit may use."""

from __future__ import annotations

from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Resources:
    """In force inside its `with` block, which raises what a density could not raise itself."""

    threads: int | None = None
    device: str = "cpu"
    #: How many threads may call a density at once.
    callers: int = 1
    #: Anything with the `submit` of `concurrent.futures`, for the chains' draws.
    executor: Any = None
    #: Compiled code cannot pass on an exception, so callbacks leave theirs here.
    failures: list[BaseException] = field(default_factory=list)
    _token: Token[Resources | None] = field(init=False)

    def __enter__(self) -> Resources:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)
        if self.failures:
            raise self.failures[0]


_current: ContextVar[Resources | None] = ContextVar("resources", default=None)


def current_resources() -> Resources:
    return _current.get() or Resources()
