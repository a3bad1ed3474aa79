"""Python functions that a running program calls."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeAlias

from hlostream import _native
from hlostream._arrays import Array, as_named_array
from hlostream._pending import Pending

Function: TypeAlias = Callable[..., Any]

# An event loop holds its tasks only weakly.
_servers: set[asyncio.Task[None]] = set()


def _to_results(reply: Any, shapes: list[Any]) -> list[Array]:
    if reply is None:
        reply = ()
    elif not isinstance(reply, tuple):
        reply = (reply,)
    if len(reply) != len(shapes):
        raise ValueError(f"the program expects {len(shapes)} results, and got {len(reply)}")
    pairs = enumerate(zip(reply, shapes, strict=True))
    return [as_named_array(f"result {at}", value, dtype) for at, (value, (_, dtype)) in pairs]


def adapt(function: Function) -> Callable[[Any], list[Array]]:
    """`function` in the form in which the runtime's threads call it."""
    if not callable(function):
        raise TypeError(f"expected a function, found {type(function).__name__}")

    def adapter(call: Any) -> list[Array]:
        operands, attributes, shapes = call
        return _to_results(function(*operands, **attributes), shapes)

    return adapter


async def _answer(function: Function, request: _native.Request) -> None:
    try:
        operands, attributes, shapes = request.fields()
        request.answer(_to_results(await function(*operands, **attributes), shapes))
    except Exception as exception:  # noqa: BLE001 (the execution reports it)
        request.fail(exception)
    except asyncio.CancelledError:
        request.fail(RuntimeError("the function was cancelled"))
        raise


async def _serve(function: Function, requests: _native.Requests, end: _native.Token) -> None:
    answers: set[asyncio.Task[None]] = set()
    try:
        while request := await Pending(requests.next(end), lambda request: request):
            answer = asyncio.create_task(_answer(function, request))
            answers.add(answer)
            answer.add_done_callback(answers.discard)
    finally:
        for answer in answers:
            answer.cancel()


def serve(function: Function, requests: _native.Requests, run: _native.Run) -> None:
    """Answers `requests` with the async `function` on the running loop, until `run` ends."""
    token = run.token()
    server = asyncio.create_task(_serve(function, requests, token))
    _servers.add(server)
    server.add_done_callback(_servers.discard)
    # If the loop stops first, nothing would ever answer the program.
    server.add_done_callback(lambda _: token.cancel())
