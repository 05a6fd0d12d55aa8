"""Deferred handling of SIGINT and SIGTERM, so that work stops where it can be resumed."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_received_signals: list[int] = []


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def _record_signal(number: int, _: FrameType | None) -> None:
    if number == signal.SIGINT and number in _received_signals:  # A second Ctrl-C does not wait.
        raise Interrupted(number)
    _received_signals.append(number)


def raise_if_interrupted() -> None:
    if _received_signals:
        raise Interrupted(_received_signals[0])


def _raise_interrupted(number: int, _: FrameType | None) -> None:
    raise Interrupted(number)


@contextmanager
def _install_handler(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # Only it receives signals.
        yield
        return
    previous = [signal.signal(number, handler) for number in _SIGNALS]
    try:
        yield
    finally:
        for number, old in zip(_SIGNALS, previous, strict=True):
            signal.signal(number, old)
        _received_signals.clear()


def defer_signals() -> AbstractContextManager[None]:
    """In this context, a signal only makes the next `raise_if_interrupted` raise."""
    return _install_handler(_record_signal)


def raise_on_signals() -> AbstractContextManager[None]:
    """In this context, a signal raises immediately. Use it around blocking library calls."""
    return _install_handler(_raise_interrupted)
