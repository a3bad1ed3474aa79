"""The builder's values, and primitives that Python defines."""

import weakref
from typing import Any

import numpy as np
import pytest
from support import becomes_true

import hlostream
from hlostream import Client
from hlostream.builder import Builder, Primitive

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_values_have_numpys_methods_operators_and_indices(client: Client) -> None:
    def results(x: Any) -> list[Any]:
        return [
            (1 - x / 2) ** 2,
            X + x @ x.T @ x,
            x.sum(1, keepdims=True),
            x.max(),
            x[::-1, None, 1:],
            x[..., np.array([2, 0])],
            (x > 1) & ~(x == 4),
            x.reshape((3, 2)).astype(np.int8),
        ]

    builder = Builder("numpy")
    x = builder.parameter("x", X.shape, X.dtype)
    assert (x.shape, x.dtype, x.ndim) == (X.shape, X.dtype, X.ndim)
    assert {"softmax", "top_k", "nbytes"} <= set(dir(x))
    found = client.compile(builder.build(*results(x))).wait()(X).wait()
    for output, expected in zip(found, results(X), strict=True):
        np.testing.assert_array_equal(np.asarray(output), expected, strict=True)


def test_gradients_and_branches(client: Client) -> None:
    builder = Builder("slope")
    x = builder.parameter("x", (), np.float32)
    slope = (x * x * x).grad(inputs=x)
    model = client.compile(builder.build(*builder.cond(x > 0, lambda: slope, lambda: -1.0))).wait()
    assert [float(np.asarray(model(x).wait()[0])) for x in (2, -2)] == [12, -1]


def test_mistakes_raise_where_they_are_made() -> None:
    builder = Builder("mistakes")
    x = builder.parameter("x", (2, 3), np.float32)
    with pytest.raises(AttributeError, match="no attribute 'summ'"):
        x.summ()
    with pytest.raises(TypeError, match=r"sum\(axes\)"):
        x.sum(axis=0)
    with pytest.raises(TypeError, match="Builder.cond"):
        bool(x)
    with pytest.raises(hlostream.Error) as failure:
        x @ x
    assert "2x3" in str(failure.value) and ".rs" not in str(failure.value)
    with pytest.raises(ZeroDivisionError):
        Builder("loop").while_loop(lambda n: n < 3, lambda n: 1 // 0, [0])


class Median:
    def __call__(self, x: Any) -> Any:
        return np.median(x)


def test_a_primitive_lives_as_long_as_a_program_needs_it(client: Client) -> None:
    implementation = Median()
    alive = weakref.ref(implementation)
    with Builder("centre") as builder:
        median = Primitive("median", lambda x: [((), x[1])], implementation)
        unused = Primitive("unused", lambda x: [x], np.negative)
        x = builder.parameter("x", X.shape, X.dtype)
        model = client.compile(builder.build(x - builder.apply(median, x)[0])).wait()
    del implementation, builder, x
    assert unused.is_released and not median.is_released
    np.testing.assert_array_equal(model(X).wait()[0], X - 2.5)

    del model
    assert becomes_true(lambda: alive() is None)
    assert median.is_released


def test_a_released_primitive_fails_its_executions(client: Client) -> None:
    negate = Primitive("negate", lambda x: [x], np.negative)
    builder = Builder("negate")
    model = client.compile(builder.build(*builder.apply(negate, builder.constant(1)))).wait()
    assert np.asarray(model().wait()[0]) == -1
    negate.release()
    with pytest.raises(hlostream.Error, match="released"):
        model().wait()
