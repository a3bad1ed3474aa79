"""How threads and event loops sleep until the runtime rings a doorbell."""

import asyncio
import atexit
import itertools
import logging
import os
import select
import threading
import weakref
from typing import Any

from hlostream import _native

# A signal that another thread caught, or the interpreter's exit, is noticed within this time.
_LONGEST_SLEEP_MS = 100

_idle_doorbells: list[_native.Doorbell] = []
_exiting_thread: int | None = None


def log_warnings() -> None:
    """Hands what the runtime has warned of to the logger `hlostream`."""
    for is_error, text in _native.take_warnings():
        logging.getLogger("hlostream").log(logging.ERROR if is_error else logging.WARNING, text)


def stop_if_exiting() -> None:
    """Ends a daemon thread or a callback quietly, if the interpreter has begun to exit."""
    if _exiting_thread is not None and _exiting_thread != threading.get_ident():
        raise SystemExit


def block(pending: "_native.Pending[Any]") -> None:
    """Sleeps, without the GIL, until `pending` has ended or a signal handler raises."""
    try:
        doorbell = _idle_doorbells.pop()
    except IndexError:
        doorbell = _native.Doorbell()
    try:
        poller = select.poll()
        poller.register(doorbell, select.POLLIN)
        while not pending.watch(doorbell, 0):
            stop_if_exiting()
            log_warnings()
            poller.poll(_LONGEST_SLEEP_MS)
            doorbell.answer()
    finally:
        _idle_doorbells.append(doorbell)


class _Sleepers:
    """The tasks of one event loop that wait for the runtime."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.doorbell = _native.Doorbell()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.doorbell.fileno(), self.wake)

    def wake(self) -> None:
        for waiter in self.doorbell.answer():
            future = self.futures.pop(waiter, None)
            if future is not None and not future.done():
                future.set_result(None)
        log_warnings()


# The loop's reader keeps its sleepers alive, until the loop is closed.
_sleepers = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, "weakref.ref[_Sleepers]"]()
_waiter_numbers = itertools.count(1)


def watch(pending: "_native.Pending[Any]") -> asyncio.Future[None] | None:
    """A future that resolves when `pending` can go on, or `None` if it has ended."""
    loop = asyncio.get_running_loop()
    known = _sleepers.get(loop)
    sleepers = known() if known else None
    if sleepers is None:
        sleepers = _Sleepers(loop)
        _sleepers[loop] = weakref.ref(sleepers)

    waiter = next(_waiter_numbers)
    if pending.watch(sleepers.doorbell, waiter):
        return None
    future = sleepers.futures[waiter] = loop.create_future()
    return future


@atexit.register
def _note_exit() -> None:
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    log_warnings()


# A child must not read the sockets that its parent sleeps on.
os.register_at_fork(after_in_child=_idle_doorbells.clear)
