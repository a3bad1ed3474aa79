"""Clients, executables, buffers and tokens."""

import asyncio
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from support import becomes_true, counting, doubling

import hlostream
from hlostream import Client, Program
from hlostream.builder import Builder

DTYPES = [
    *(bool, np.int8, np.uint16, np.int32, np.int64, np.float16, np.float32, np.float64),
    *(np.complex64, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4, ml_dtypes.uint4),
]


def test_a_call_is_awaited_or_waited_for(client: Client) -> None:
    async def call() -> Any:
        model = await client.compile(doubling())
        (result,) = await model([1, 2, 3])
        return await result.download()

    assert asyncio.run(call()).tolist() == [2, 4, 6]
    (result,) = client.compile(doubling()).wait()(x=np.ones(3)).wait()
    assert (result.shape, result.dtype, result.device) == ((3,), np.dtype(np.float32), 0)
    assert np.asarray(result).tolist() == [2, 2, 2]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_arrays_come_back_as_they_went(client: Client, dtype: Any, shape: tuple[int, ...]) -> None:
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype).T
    back = client.upload(array).wait().download().wait()
    assert (back.dtype, back.shape, back.tolist()) == (array.dtype, array.shape, array.tolist())


def test_negative_four_bit_integers_keep_their_sign(client: Client) -> None:
    builder = Builder("widen")
    program = builder.build(builder.parameter("x", [2], ml_dtypes.int4).astype(np.int32))
    (result,) = client.compile(program).wait()(np.array([-3, 7], ml_dtypes.int4)).wait()
    assert np.asarray(result).tolist() == [-3, 7]


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_dlpack_goes_both_ways(client: Client, dtype: Any) -> None:
    class OnlyDLPack:
        def __dlpack__(self, **options: Any) -> Any:
            return jnp.arange(3, dtype=dtype).__dlpack__(**options)

    (result,) = client.compile(doubling(dtype=dtype)).wait()(OnlyDLPack()).wait()
    back = jnp.from_dlpack(result)
    assert (back.dtype, back.tolist()) == (dtype, [0, 2, 4])


def test_a_shared_array_lives_until_the_garbage_task_releases_it(client: Client) -> None:
    array = np.arange(1024, dtype=np.float32)
    alive = weakref.ref(array)
    buffer = client.share(array).wait()
    del array
    assert alive() is not None
    assert np.asarray(buffer)[-1] == 1023

    del buffer
    assert becomes_true(lambda: alive() is None)
    assert becomes_true(lambda: client.statistics()["garbage_destroyed"] == 1)


def test_outputs_and_tokens_order_launches(client: Client) -> None:
    model = client.compile(doubling()).wait()
    assert np.asarray(model(*model([1, 2, 3]).outputs()).wait()[0]).tolist() == [4, 8, 12]

    endless = client.compile(counting(sends=False)).wait()(-1).detach()
    later = model.with_options(after=[endless])([1, 2, 3])
    assert not endless.is_ready
    endless.cancel()
    with pytest.raises(hlostream.Error) as failure:
        later.wait()
    assert failure.value.kind == "cancelled"


def test_replicas_run_sharded(client: Client) -> None:
    builder = Builder("total", replicas=2)
    x = builder.parameter("x", (), np.int32)
    model = client.compile(builder.build(x.all_sum(), x)).wait().sharded()
    shards = [client.upload(np.int32(10 + device), device=device).wait() for device in range(2)]
    totals, own = model(shards).wait()
    assert [int(np.asarray(total)) for total in totals] == [21, 21]
    assert [(shard.device, int(np.asarray(shard))) for shard in own] == [(0, 10), (1, 11)]


def test_bound_arguments_are_left_out_of_calls(client: Client, tmp_path: Path) -> None:
    builder = Builder("affine")
    scale = builder.parameter("scale", (), np.float32)
    shift = builder.parameter("shift", (), np.float32)
    count = builder.parameter("count", (), np.int32)
    builder.build(count.astype(np.float32) * scale + shift).save(tmp_path)
    np.savez(tmp_path / "scale.npz", scale=np.float32(3))

    model = client.compile(tmp_path).wait().load(tmp_path / "scale.npz").wait().bind(shift=0.5)
    assert model.parameters == [hlostream.Parameter("count", (), np.dtype(np.int32))]
    assert np.asarray(model(2).wait()[0]) == 6.5


def test_threads_and_tasks_share_an_executable(client: Client) -> None:
    model = client.compile(counting(sends=False)).wait()
    with ThreadPoolExecutor(4) as threads:
        counts = threads.map(lambda end: int(np.asarray(model(end).wait()[0])), range(0, 4000, 100))
        assert list(counts) == list(range(0, 4000, 100))

    async def gather() -> Any:
        shared = model(100_000)
        return await asyncio.gather(
            *(asyncio.create_task(run) for run in (shared, shared, model(7)))
        )

    assert [int(np.asarray(count)) for (count,) in asyncio.run(gather())] == [100_000, 100_000, 7]


def test_mistakes_say_what_is_wrong(client: Client) -> None:
    model = client.compile(doubling(dtype=np.int32)).wait()
    deleted = client.upload(np.zeros(3, np.int32)).wait()
    deleted.delete()
    mistakes: list[tuple[Any, type[Exception], str]] = [
        (lambda: model(), hlostream.Error, r"\(x\) is missing"),
        (lambda: model([1, 2]), hlostream.Error, "expected tensor<3xi32>"),
        (lambda: model([1.5, 2, 3]), hlostream.Error, "expected tensor<3xi32>"),
        (lambda: model(y=[1, 2, 3]), hlostream.Error, "no argument called `y`"),
        (lambda: model([2**40, 0, 0]), OverflowError, "`x`: a value is out of range"),
        (lambda: model("text"), TypeError, "argument `x`: expected an array of numbers"),
        (lambda: model(x=object()), TypeError, "argument `x`: expected an array of numbers"),
        (lambda: model([[1], [2, 3]]), ValueError, "argument `x`: "),
        (lambda: model([1, 2, 3], "text"), TypeError, "argument 1: "),
        (lambda: model(deleted), hlostream.Error, "deleted"),
        (lambda: model.with_options(device=2), hlostream.Error, "no device 2"),
        (lambda: model.with_options(timeout=-1), hlostream.Error, "timeout"),
        (lambda: Client(thread=2), hlostream.Error, "thread"),
        (lambda: client.compile("absent.mlir").wait(), hlostream.Error, "absent.mlir"),
        (lambda: client.compile(Program.from_bytes("func.func {")).wait(), hlostream.Error, "1:"),
    ]
    for mistake, kind, message in mistakes:
        with pytest.raises(kind, match=message):
            mistake()


def test_timeouts_and_shutdown_have_their_own_kinds(client: Client) -> None:
    model = client.compile(counting(sends=False)).wait()
    with pytest.raises(hlostream.Error) as failure:
        model.with_options(timeout=0.01)(-1).wait()
    assert failure.value.kind == "deadline_exceeded"

    client.shutdown().wait()
    with pytest.raises(hlostream.Error) as failure:
        model(1)
    assert failure.value.kind == "closed"


def test_a_buffer_of_one_element_is_a_number(client: Client) -> None:
    half, zero, row = (client.upload(x).wait() for x in (np.float32(2.5), 0, np.ones((1, 3))))
    assert (float(half), int(half), half.item(), f"{half:.2f}") == (2.5, 2, 2.5, "2.50")
    assert (bool(half), bool(zero), "ab"[zero]) == (True, False, "a")
    assert (half.ndim, row.ndim, row.size, row.tolist()) == (0, 2, 3, [[1, 1, 1]])
    with pytest.raises(ValueError, match=r"shape \(1, 3\)"):
        float(row)
