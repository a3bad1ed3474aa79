"""What a running program sends out, and the ways to read it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from hlostream import _native
from hlostream._arrays import Array
from hlostream._pending import Pending, Token


@dataclass(slots=True, eq=False)
class Message:
    """The tensors of one outfeed, with the consumer id, the device and the execution's number."""

    tensors: list[Array]
    consumer: int
    device: int
    execution: int
    format: str | None
    """For a `jax.debug.print`, the string for which `format.format(*tensors)` is its text."""


def _to_message(formats: Mapping[int, str], fields: Any) -> Message | None:
    if fields is None:
        return None
    tensors, consumer, device, execution = fields
    return Message(tensors, consumer, device, execution, formats.get(consumer))


class Messages:
    """Iteration over messages, with `async for` or with a blocking `for`."""

    def __init__(
        self, source: _native.Run | _native.Subscription, formats: Mapping[int, str]
    ) -> None:
        self._source = source
        self._to_message = partial(_to_message, formats)

    def _next(self) -> Pending[Message | None]:
        return Pending(self._source.next(), self._to_message)

    # A stream must not have `__next__`, which asyncio would call to step it as a coroutine.
    def __iter__(self) -> Iterator[Message]:
        while (message := self._next().wait()) is not None:
            yield message

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        message = await self._next()
        if message is None:
            raise StopAsyncIteration
        return message

    def send_to(self, callback: Callable[[Message], object]) -> Token:
        """Calls `callback` with each message, in order, on a thread of the runtime's.

        The token resolves after the last call. An exception in the callback fails the token, and
        cancels a stream's execution.
        """
        if inspect.iscoroutinefunction(callback):
            raise TypeError("a callback cannot be async: read the messages with `async for`")
        to_message: Callable[[Any], Any] = self._to_message
        return Token(self._source.send_to(lambda fields: callback(to_message(fields))))


class Subscription(Messages):
    """The messages of many executions. It ends when the client shuts down.

    While it is full, the executions that send to it wait. Dropping it cancels nothing.
    """
