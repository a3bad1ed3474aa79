"""Launched programs."""

import asyncio
import contextlib
import weakref
from collections.abc import Generator, Iterator, Mapping
from typing import Any, TypeVar

from hlostream import _native
from hlostream._arrays import as_named_array
from hlostream._messages import Message, Messages
from hlostream._pending import Pending, Token, is_turn_over, nothing
from hlostream._results import ResultForm, to_buffers
from hlostream._write_back import WriteBack

# A buffer, or a list with a buffer for each device.
Output = TypeVar("Output")

# What each task has launched and not detached.
_launches = weakref.WeakKeyDictionary["asyncio.Task[Any]", "weakref.WeakSet[Execution[Any]]"]()


def _cancel_launches(task: asyncio.Task[Any]) -> None:
    executions = _launches.pop(task)
    if task.cancelled():
        for execution in list(executions):
            if not execution._is_detached:
                execution.cancel()


def _tie_to_current_task(execution: "Execution[Any]") -> None:
    loop = asyncio._get_running_loop()
    task = None if loop is None else asyncio.current_task(loop)
    if task is None:
        return
    if task not in _launches:
        _launches[task] = weakref.WeakSet()
        task.add_done_callback(_cancel_launches)
    _launches[task].add(execution)


class Infeed:
    """Feeds a running program. Once it is closed or dropped, a read past its end fails."""

    def __init__(self, sink: _native.Infeed) -> None:
        self._sink = sink

    def push(self, *arrays: Any) -> Pending[None]:
        """Queues the tensors of one infeed, which must have its exact types.

        They go in order whether or not the result is awaited. That only waits until they have room.
        A producer that does not wait is refused as `overloaded` once it is too far ahead.
        """
        tensors = [as_named_array(f"infeed: tensor {at}", each) for at, each in enumerate(arrays)]
        return Pending(self._sink.push(tensors), nothing)

    def close(self) -> None:
        self._sink.close()


class Execution(Pending[list[Output]]):
    """A program that is running, whose result is the list of its outputs.

    It is cancelled if a wait for it is given up, or if the task that launched it is cancelled,
    unless it is detached. So it is if it is dropped, unless it has state to update.
    """

    # The loop that answers its async host functions.
    _serving_loop: asyncio.AbstractEventLoop | None = None
    _is_detached = False
    _write_back: WriteBack | None = None

    def __init__(
        self, run: _native.Run, form: ResultForm, write_back: WriteBack | None = None
    ) -> None:
        self._run = run
        self._form = form
        self._convert = form.convert
        self._ready_outputs = None if write_back else run.take_ready_outputs()
        if self._ready_outputs is None:
            self._pending = run.outcome()
            _tie_to_current_task(self)
        if write_back:
            self._write_back = write_back
            self._reserve(write_back)

    def _reserve(self, write_back: WriteBack) -> None:
        def finish() -> None:
            # A failure is for whoever launched it to see.
            with contextlib.suppress(_native.Error):
                self.wait()

        write_back.reserve(finish)

    def _result(self) -> list[Output]:
        if not self._write_back:
            return super()._result()
        try:
            result = super()._result()
            self._write_back.apply(to_buffers(self._pending.result()))
            return result
        finally:
            self._write_back.release()

    def _interrupt(self) -> None:
        if not self._is_detached:
            self.cancel()
        if self._ready_outputs is None:
            self._pending.wake()

    def _check_may_block(self) -> None:
        if self._serving_loop is not None and self._serving_loop is asyncio._get_running_loop():
            raise RuntimeError("blocking would stop the loop that runs the host function: await")

    def wait(self) -> list[Output]:
        if self._ready_outputs is not None:
            return self._convert(self._ready_outputs)
        self._check_may_block()
        return super().wait()

    def __await__(self) -> Generator[Any, None, list[Output]]:
        if self._ready_outputs is None:
            return (yield from super().__await__())
        if is_turn_over():
            yield
        return self.wait()

    def send(self, value: object, /) -> Any:
        if self._ready_outputs is not None:
            raise StopIteration(self.wait())
        return super().send(value)

    def cancel(self) -> None:
        """Asks it to stop. It then fails with the kind `cancelled`, unless it ended first."""
        self._run.cancel()

    def finish_early(self) -> None:
        """Ends its loop after the turn that is under way, and keeps the results."""
        self._run.finish_early()

    def detach(self) -> Token:
        """Lets it run on unattended, and returns the token of its end."""
        self._is_detached = True
        self._run.detach()
        return Token(self._run.token())

    def outputs(self) -> list[Output]:
        """Detaches it, and returns outputs that further launches can take before they are ready."""
        return self._convert(self._promised_outputs())

    def updates(self) -> dict[str, Output]:
        """Like `outputs`, for the new values of arguments. A call or `bind` takes these names."""
        outputs = to_buffers(self._promised_outputs())
        return {name: outputs[position] for name, position in self._form.updates.items()}

    def _promised_outputs(self) -> list[Any]:
        if self._ready_outputs is not None:
            return self._ready_outputs
        has_been_waited_for = self._pending.has_ended()
        outputs = self._pending.result() if has_been_waited_for else self._run.outputs()
        self.detach()
        return outputs

    def infeeds(self) -> list[Infeed]:
        """Takes its infeed, or each device's if it is sharded. Do so before waiting for it."""
        return [Infeed(sink) for sink in self._run.infeeds()]


class _Reading(Pending[Message | None]):
    """A wait for a stream's next message."""

    __slots__ = ("_stream",)

    def __init__(self, stream: "Stream[Any]") -> None:
        super().__init__(stream._run.next(), stream._to_message)
        self._stream = stream

    def _interrupt(self) -> None:
        super()._interrupt()
        self._stream._interrupt()


class Stream(Execution[Output], Messages):
    """An execution and its messages. Iteration raises the execution's error after the last one.

    Waiting for the outputs discards the messages that are unread. Dropping a stream always cancels
    it, unless a callback has taken it over.
    """

    def __init__(
        self,
        run: _native.Run,
        form: ResultForm,
        write_back: WriteBack | None,
        formats: Mapping[int, str],
    ) -> None:
        Execution.__init__(self, run, form, write_back)
        Messages.__init__(self, run, formats)

    def _reserve(self, write_back: WriteBack) -> None:
        def refuse() -> None:
            raise RuntimeError("a stream is still updating this argument: wait for its outputs")

        write_back.reserve(refuse)
        weakref.finalize(self, write_back.release)

    def _next(self) -> Pending[Message | None]:
        return _Reading(self)

    def __iter__(self) -> Iterator[Message]:
        self._check_may_block()
        return super().__iter__()
