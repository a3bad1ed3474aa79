"""Programs written in Python, without JAX or PyTorch."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from hlostream import _functions, _native
from hlostream._arrays import DType, as_array
from hlostream._program import Program

__all__ = ["Builder", "Primitive", "Value"]

# A shape is written as its dimensions and its dtype: `((2, 3), np.float32)`.
_Shape = tuple[Sequence[int], DTypeLike]

# What Python's numbers become, where nothing else gives them a type.
_DEFAULT_DTYPES = {"i": np.int32, "f": np.float32, "c": np.complex64}


def _to_shapes(shapes: Iterable[_Shape]) -> list[tuple[Sequence[int], DType]]:
    return [(list(dims), np.dtype(dtype)) for dims, dtype in shapes]


def _operator(name: str) -> Callable[..., "Value"]:
    def apply(self: "Value", *others: Any) -> "Value":
        result: Value = self._call(name, *others)
        return result

    return apply


def _reflected(name: str) -> Callable[["Value", Any], "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        dtype = None if isinstance(other, np.ndarray) else self.dtype
        left = Value(self._builder, self._builder._builder.constant(as_array(other, dtype)))
        result: Value = left._call(name, self)
        return result

    return apply


class Value:
    """A tensor in a program that is being built.

    Its methods and attributes are those in the runtime's tables, which `dir` lists: `x.sum(0)`,
    `x.softmax(axes=-1)`, `x.max(1, keepdims=True)`, `x.shape`. Operators and indices work too.
    """

    def __init__(self, builder: "Builder", value: _native.Value) -> None:
        self._builder = builder
        self._value = value

    def _wrap(self, result: Any) -> Any:
        if isinstance(result, tuple):
            return tuple(self._wrap(item) for item in result)
        return Value(self._builder, result) if isinstance(result, _native.Value) else result

    def _unwrap(self, argument: Any) -> Any:
        if isinstance(argument, tuple | list):
            items = [self._unwrap(item) for item in argument]
            return tuple(items) if isinstance(argument, tuple) else items
        if isinstance(argument, np.generic):
            return argument.item()
        if isinstance(argument, Value | np.ndarray):
            return self._builder._to_native(argument)
        return argument

    def _call(self, name: str, /, *args: Any, keepdims: bool = False, **kwargs: Any) -> Any:
        parameters = self._value.parameters(name) or []
        given = dict(zip(parameters, args, strict=False))
        is_unknown = any(key in given or key not in parameters for key in kwargs)
        if is_unknown or len(args) > len(parameters) or (keepdims and "axes" not in parameters):
            raise TypeError(f"the arguments do not fit {name}({', '.join(parameters)})")

        given |= kwargs
        if "element" in given:
            given["element"] = np.dtype(given["element"])
        arguments = [self._unwrap(given.get(parameter)) for parameter in parameters]
        return self._wrap(self._value.call(name, arguments, keepdims))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._value.parameters(name) is not None:
            return partial(self._call, name)
        return self._wrap(self._value.attribute(name))

    def __dir__(self) -> list[str]:
        return self._value.names()

    def __repr__(self) -> str:
        return repr(self._value)

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the program runs: use Builder.cond")

    # Without this, Python would iterate by indexing until that fails, and the failure would stay.
    __iter__ = None
    # NumPy then leaves `array + value` to this class.
    __array_ufunc__ = None

    __getitem__ = _operator("at")
    __neg__ = _operator("neg")
    __abs__ = _operator("abs")
    __invert__ = _operator("not")
    __add__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = _operator("mul")
    __truediv__ = _operator("div")
    __mod__ = _operator("rem")
    __pow__ = _operator("pow")
    __matmul__ = _operator("matmul")
    __and__ = _operator("bitand")
    __or__ = _operator("bitor")
    __xor__ = _operator("bitxor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("shr")
    __lt__ = _operator("lt")
    __le__ = _operator("le")
    __gt__ = _operator("gt")
    __ge__ = _operator("ge")
    __eq__ = _operator("eq")  # type: ignore[assignment]
    __ne__ = _operator("ne")  # type: ignore[assignment]
    __radd__ = _reflected("add")
    __rsub__ = _reflected("sub")
    __rmul__ = _reflected("mul")
    __rtruediv__ = _reflected("div")
    __rmod__ = _reflected("rem")
    __rpow__ = _reflected("pow")
    __rmatmul__ = _reflected("matmul")
    __rand__ = _reflected("bitand")
    __ror__ = _reflected("bitor")
    __rxor__ = _reflected("bitxor")
    __rlshift__ = _reflected("shl")
    __rrshift__ = _reflected("shr")


class Primitive:
    """An op that Python implements.

    `shape_rule` takes a `(dimensions, dtype)` pair for each operand, and returns a list of such
    pairs for the results. `implementation` takes arrays, and returns an array or a tuple of them.

    The garbage task releases both once no primitive, builder, program or executable needs them.
    """

    def __init__(
        self,
        name: str,
        shape_rule: Callable[..., Iterable[_Shape]],
        implementation: Callable[..., Any],
    ) -> None:
        def result_shapes(operands: Any) -> list[tuple[Sequence[int], DType]]:
            return _to_shapes(shape_rule(*((tuple(dims), dtype) for dims, dtype in operands)))

        self._primitive = _native.Primitive(name, result_shapes, _functions.adapt(implementation))

    @property
    def is_released(self) -> bool:
        return self._primitive.is_released()

    def release(self) -> None:
        """Releases its functions now. Executions that call it later fail."""
        self._primitive.release()


class Builder:
    """Writes one program. A mistake raises at once, and the builder cannot be used after it.

    A primitive that is made inside `with builder:` is released at the end of that block, or else
    with the last program that applies it.
    """

    def __init__(self, name: str, *, replicas: int = 1) -> None:
        self._builder = _native.Builder(name, replicas)
        self._phases: list[_native.Phase] = []

    def __enter__(self) -> Self:
        self._phases.append(_native.Phase())
        return self

    def __exit__(self, *_: object) -> None:
        self._phases.pop().end()

    def _to_native(self, value: Any) -> _native.Value:
        return (value if isinstance(value, Value) else self.constant(value))._value

    def _unwrap(self, values: Any) -> list[_native.Value]:
        if values is None:
            return []
        is_several = isinstance(values, tuple | list)
        return [self._to_native(value) for value in (values if is_several else [values])]

    def _wrap(self, values: list[_native.Value]) -> list[Value]:
        return [Value(self, value) for value in values]

    def _block(self, write: Callable[..., Any]) -> Callable[[Any], list[_native.Value]]:
        return lambda parameters: self._unwrap(write(*self._wrap(parameters)))

    def parameter(self, name: str, shape: Sequence[int], dtype: DTypeLike) -> Value:
        """The program's next argument."""
        return Value(self, self._builder.parameter(name, list(shape), np.dtype(dtype)))

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> Value:
        """A copy of an array. Python's numbers become `int32` or `float32` by default."""
        if dtype is None and not hasattr(value, "dtype"):
            dtype = _DEFAULT_DTYPES.get(np.asarray(value).dtype.kind)
        array = as_array(value if dtype is None else np.asarray(value, dtype))
        return Value(self, self._builder.constant(array))

    def replica_id(self) -> Value:
        """The number of the replica that is running."""
        return Value(self, self._builder.replica_id())

    def concatenate(self, values: Sequence[Value], axis: int = 0) -> Value:
        return Value(self, self._builder.concatenate(self._unwrap(list(values)), axis))

    def outfeed(self, *values: Value, consumer: int = 0) -> None:
        """Sends one message to the host."""
        self._builder.outfeed(consumer, self._unwrap(values))

    def infeed(self, *shapes: _Shape) -> list[Value]:
        """Waits for the host to push a tensor for each `(dimensions, dtype)` pair."""
        return self._wrap(self._builder.infeed(_to_shapes(shapes)))

    def custom_call(
        self, target: str, operands: Sequence[Value], results: Iterable[_Shape]
    ) -> list[Value]:
        """Calls the function that `Executable.with_function` binds to `target`."""
        natives = self._unwrap(list(operands))
        return self._wrap(self._builder.custom_call(target, natives, _to_shapes(results)))

    def apply(self, primitive: Primitive, *operands: Value) -> list[Value]:
        """The results of `primitive`, which the program takes along to its executables."""
        return self._wrap(self._builder.apply(primitive._primitive, self._unwrap(operands)))

    def while_loop(
        self, condition: Callable[..., Value], body: Callable[..., Any], state: Sequence[Any]
    ) -> list[Value]:
        """Replaces `state` by `body(*state)` for as long as `condition(*state)` is true."""
        initial = self._unwrap(list(state))
        last = self._builder.while_loop(initial, self._block(condition), self._block(body))
        return self._wrap(last)

    def cond(
        self, predicate: Value, on_true: Callable[[], Any], on_false: Callable[[], Any]
    ) -> list[Value]:
        """The values of one of two branches. Only that one runs."""
        chooser = self._to_native(predicate)
        return self._wrap(self._builder.cond(chooser, self._block(on_true), self._block(on_false)))

    def build(self, *results: Value) -> Program:
        """Ends the program."""
        source, text = self._builder.build(self._unwrap(results))
        return Program(source, text.encode())
