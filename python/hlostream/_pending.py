"""Work that can be awaited, or waited for."""

import itertools
from collections.abc import Callable, Coroutine, Generator
from typing import Any, NoReturn, TypeVar

from hlostream import _native, _waiting

T_co = TypeVar("T_co", covariant=True)

_AWAITS_PER_TURN = 64
_awaits = itertools.count(1)


def is_turn_over() -> bool:
    """A task whose awaits are always ready must still let the others run, and be cancellable."""
    return next(_awaits) % _AWAITS_PER_TURN == 0


def nothing(_: object) -> None:
    """The conversion for work that has no result."""


class Pending(Coroutine[Any, Any, T_co]):
    """A result to come: `await` it, give it to `asyncio.create_task`, or call `wait`.

    The work goes on while something waits for it. Cancelling that task, or Ctrl-C, gives it up.
    """

    __slots__ = ("_convert", "_pending")

    def __init__(self, pending: "_native.Pending[Any]", convert: Callable[[Any], T_co]) -> None:
        self._pending = pending
        self._convert = convert

    def _interrupt(self) -> None:
        """Reacts to a waiter's cancellation."""
        self._pending.abandon()

    def _result(self) -> T_co:
        _waiting.log_warnings()
        try:
            return self._convert(self._pending.result())
        except _native.Error:
            _waiting.stop_if_exiting()
            raise

    def wait(self) -> T_co:
        """Blocks until the result is there. Other threads run meanwhile, and Ctrl-C is answered."""
        if not self._pending.poll():
            try:
                _waiting.block(self._pending)
            except BaseException:
                self._interrupt()
                raise
        return self._result()

    def __await__(self) -> Generator[Any, None, T_co]:
        try:
            if is_turn_over():
                yield
            if not self._pending.poll():
                while (woken := _waiting.watch(self._pending)) is not None:
                    yield from woken
        except BaseException:
            self._interrupt()
            raise
        return self._result()

    def send(self, value: object, /) -> Any:
        """One step of a task that runs this as its coroutine."""
        woken = _waiting.watch(self._pending)
        if woken is None:
            raise StopIteration(self._result())
        return next(woken.__await__())

    def throw(self, exception: Any, value: Any = None, traceback: Any = None, /) -> NoReturn:
        """The cancellation of a task that runs this as its coroutine."""
        self._interrupt()
        raise exception if value is None else value

    def close(self) -> None:
        """Gives the work up, as cancelling a waiter does."""
        self._interrupt()


class Token(Pending[None]):
    """The end of an execution or of a callback's work, which fails if that does.

    Only `cancel` stops the work: giving up a wait for a token does not.
    """

    __slots__ = ("_token",)

    def __init__(self, token: _native.Token) -> None:
        super().__init__(token.outcome(), nothing)
        self._token = token

    def _interrupt(self) -> None:
        self._pending.wake()

    @property
    def is_ready(self) -> bool:
        """Whether the work has ended, well or badly."""
        return self._token.is_ready()

    def cancel(self) -> None:
        """Asks the work to stop. The token then fails, unless the work ended first."""
        self._token.cancel()
