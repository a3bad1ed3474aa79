"""Small programs, and a way to wait for what other threads do."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlostream import Program
from hlostream.builder import Builder


def doubling(shape: Sequence[int] = (3,), dtype: Any = np.float32) -> Program:
    builder = Builder("doubling")
    return builder.build(builder.parameter("x", shape, dtype) * 2)


def counting(*, sends: bool = True) -> Program:
    """Counts from 0 to `end`, which never comes if it is negative, and returns the count."""
    builder = Builder("counting")
    end = builder.parameter("end", (), np.int64)

    def body(count: Any) -> Any:
        if sends:
            builder.outfeed(count)
        return count + 1

    return builder.build(*builder.while_loop(lambda count: count != end, body, [np.int64(0)]))


def calling() -> Program:
    """Returns what the host function `host` makes of `x`."""
    builder = Builder("calling")
    x = builder.parameter("x", (), np.float32)
    return builder.build(*builder.custom_call("host", [x], [((), np.float32)]))


def summing(count: int) -> Program:
    """Adds up `count` numbers from its infeed."""
    builder = Builder("summing")
    numbers = [builder.infeed(((), np.int32))[0] for _ in range(count)]
    return builder.build(sum(numbers, builder.constant(0)))


def becomes_true(condition: Callable[[], object]) -> bool:
    """Waits for `condition`. It gives up only so that a fault does not hang the tests."""
    for _ in range(6000):
        if condition():
            return True
        time.sleep(0.01)
    return False
