"""Outfeed, infeed, host functions and cancellation."""

import asyncio
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from support import becomes_true, calling, counting, summing

import hlostream
from hlostream import Client, Message
from hlostream.builder import Builder


def cancelled_count(client: Client) -> int:
    return client.statistics()["executions_cancelled"]


def test_a_stream_gives_every_message_and_then_the_outputs(client: Client) -> None:
    model = client.compile(counting()).wait()

    async def read() -> Any:
        run = model.stream(5000)
        return [int(message.tensors[0]) async for message in run], await run

    counts, (total,) = asyncio.run(read())
    assert counts == list(range(5000))
    assert np.asarray(total) == 5000
    assert [int(message.tensors[0]) for message in model.stream(3)] == [0, 1, 2]


def test_finishing_early_keeps_the_results(client: Client) -> None:
    run = client.compile(counting()).wait().stream(-1)
    next(iter(run))
    run.finish_early()
    rest = list(run)
    assert np.asarray(run.wait()[0]) == 1 + len(rest)


def test_subscriptions_hear_every_execution(client: Client) -> None:
    model = client.compile(counting()).wait()
    everything = client.subscribe()
    heard: list[Message] = []
    done = model.subscribe(0).send_to(heard.append)
    model(2).wait()
    model(1).wait()
    client.shutdown().wait()
    done.wait()
    assert [int(message.tensors[0]) for message in heard] == [0, 1, 0]
    assert len({message.execution for message in everything}) == 2


def test_an_exception_in_a_callback_cancels_the_stream(client: Client) -> None:
    done = client.compile(counting()).wait().stream(-1).send_to(lambda message: 1 // 0)
    with pytest.raises(hlostream.Error, match="ZeroDivisionError") as failure:
        done.wait()
    assert isinstance(failure.value.__cause__, ZeroDivisionError)


async def await_outputs(run: Any) -> None:
    await run


async def read_messages(run: Any) -> None:
    async for _ in run:
        pass


@pytest.mark.parametrize("use", [await_outputs, read_messages, None])
def test_cancelling_a_waiter_cancels_the_run(
    client: Client, use: Callable[[Any], Any] | None
) -> None:
    run = client.compile(counting()).wait().stream(-1)

    async def cancel() -> None:
        task = asyncio.create_task(use(run) if use else run)
        await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    assert becomes_true(lambda: cancelled_count(client) == 1)


def test_cancelling_a_task_cancels_what_it_launched_unless_that_is_detached(client: Client) -> None:
    model = client.compile(counting(sends=False)).wait()
    runs = []

    async def launch() -> None:
        runs.extend([model(-1), model(-1)])
        runs[1].detach()
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(launch(), 0.01))
    with pytest.raises(hlostream.Error, match="cancelled"):
        runs[0].wait()
    assert not runs[1].detach().is_ready


def test_dropping_a_run_cancels_it(client: Client) -> None:
    client.compile(counting(sends=False)).wait()(-1)
    for _ in client.compile(counting()).wait().stream(-1):
        break
    assert becomes_true(lambda: cancelled_count(client) == 2)


def test_infeed_feeds_a_running_program(client: Client) -> None:
    model = client.compile(summing(3)).wait()

    async def feed(numbers: list[int]) -> Any:
        run = model()
        (infeed,) = run.infeeds()
        for number in numbers:
            await infeed.push(np.int32(number))
        infeed.close()
        return await run

    assert np.asarray(asyncio.run(feed([1, 2, 4]))[0]) == 7
    with pytest.raises(hlostream.Error, match="closed"):
        asyncio.run(feed([1]))


def test_pushes_go_in_order_though_nothing_waits_for_them() -> None:
    builder = Builder("digits")
    number = builder.constant(0)
    for _ in range(6):
        number = number * 10 + builder.infeed(((), np.int32))[0]
    # Only one item has room at a time.
    client = Client(infeed={"capacity_bytes": 1})
    run = client.compile(builder.build(number)).wait()()
    (infeed,) = run.infeeds()

    with pytest.raises(hlostream.Error, match="expected .*i32"):
        infeed.push(np.float32(1))
    with pytest.raises(TypeError, match="infeed: tensor 0: "):
        infeed.push("text")
    for digit in range(1, 7):
        infeed.push(np.int32(digit))
    infeed.close()
    with pytest.raises(hlostream.Error, match="closed"):
        infeed.push(np.int32(7))
    assert np.asarray(run.wait()[0]) == 123456


def test_a_host_function_may_run_another_program(client: Client) -> None:
    model = client.compile(calling()).wait()
    inner = model.with_function("host", lambda x: x + 1)
    outer = model.with_function("host", lambda x: inner(x * 10).wait()[0])
    assert np.asarray(outer(4).wait()[0]) == 41
    with pytest.raises(hlostream.Error, match="expects 1 results, and got 0"):
        model.with_function("host", lambda x: None)(4).wait()


def test_an_async_host_function_runs_on_the_loop(client: Client) -> None:
    async def invert(x: Any) -> float:
        await asyncio.sleep(0)
        return 1 / float(x)

    model = client.compile(calling()).wait().with_function("host", invert)

    async def call() -> None:
        assert np.asarray((await model(4))[0]) == 0.25
        with pytest.raises(hlostream.Error, match="ZeroDivisionError"):
            await model(0)
        with pytest.raises(RuntimeError, match="blocking would stop the loop"):
            model(4).wait()

    asyncio.run(call())
    with pytest.raises(RuntimeError, match="needs a running event loop"):
        model(4)


def test_cancelling_a_run_cancels_its_async_host_function(client: Client) -> None:
    async def call() -> Any:
        started: asyncio.Future[Any] = asyncio.Future()

        async def never(x: Any) -> None:
            started.set_result(asyncio.current_task())
            await asyncio.Event().wait()

        run = (await client.compile(calling())).with_function("host", never)(1)
        function_task = await started
        run.cancel()
        await asyncio.wait([function_task])
        return function_task.cancelled()

    assert asyncio.run(call())


def test_pushes_that_nothing_waits_for_are_refused_once_far_ahead() -> None:
    item = np.zeros(1 << 20, np.float32)
    builder = Builder("reading")
    client = Client(infeed={"capacity_bytes": 1})
    never = client.compile(counting(sends=False)).wait()(-1).detach()
    model = client.compile(builder.build(*builder.infeed((item.shape, item.dtype)))).wait()
    run = model.with_options(after=[never])()
    (infeed,) = run.infeeds()
    for _ in range(5):
        infeed.push(item)
    with pytest.raises(hlostream.Error, match="await the pushes") as failure:
        infeed.push(item)
    assert failure.value.kind == "overloaded"
    never.cancel()


def test_the_runtimes_warnings_are_logged(caplog: pytest.LogCaptureFixture) -> None:
    client = Client(outfeed={"subscription_bytes": 1, "stall_warning_ms": 1})
    run = client.compile(counting()).wait().stream(-1)

    async def until_warned() -> None:
        end = asyncio.create_task(run.detach())
        while not caplog.records:
            await asyncio.sleep(0.01)
        end.cancel()

    asyncio.run(asyncio.wait_for(until_warned(), 60))
    assert (caplog.records[0].name, caplog.records[0].levelname) == ("hlostream", "WARNING")
    assert "for a reader of consumer 0" in caplog.text
    run.cancel()
