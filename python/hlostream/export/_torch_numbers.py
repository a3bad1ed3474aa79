"""PyTorch's symbolic numbers in JAX: those that follow from sizes, and those read from tensors."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import sympy
import torch
from jax._src.export import shape_poly
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._sympy import functions
from torch.utils._sympy.value_ranges import bound_sympy

from hlostream.export._errors import ExportError

Function = Callable[..., Any]

# A scale such as 1.3 is taken for the simplest fraction near it.
_MOST_DENOMINATOR = 10**6


def _named(names: str, function: Function) -> dict[str, Function]:
    return dict.fromkeys(names.split(), function)


def _folded(function: Function) -> Function:
    return lambda *terms: reduce(function, terms)


def _whole(function: Function) -> Function:
    return lambda x: function(x).astype(jnp.int64)


# What keeps a size a size, by the name of its class in sympy or PyTorch.
_OF_SIZES: dict[str, Function] = {
    "Add": _folded(operator.add),
    "Mul": _folded(operator.mul),
    "Max": _folded(jax.core.max_dim),
    "Min": _folded(jax.core.min_dim),
    "Identity": lambda x: x,
    **_named("FloorDiv CleanDiv", operator.floordiv),
    **_named("Mod PythonMod", operator.mod),
}
_OF_ARRAYS: dict[str, Function] = _OF_SIZES | {
    "Max": _folded(jnp.maximum),
    "Min": _folded(jnp.minimum),
    "And": _folded(jnp.logical_and),
    "Or": _folded(jnp.logical_or),
    "Not": jnp.logical_not,
    "Equality": jnp.equal,
    "Unequality": jnp.not_equal,
    "LessThan": jnp.less_equal,
    "StrictLessThan": jnp.less,
    "GreaterThan": jnp.greater_equal,
    "StrictGreaterThan": jnp.greater,
    "Abs": jnp.abs,
    "ToFloat": lambda x: x.astype(jnp.float64),
    "TruncToFloat": jnp.trunc,
    "TruncToInt": _whole(jnp.trunc),
    "RoundToInt": _whole(jnp.round),
    "Where": jnp.where,
    "ExprCondPair": lambda value, condition: (value, condition),
    "Piecewise": lambda *pairs: jnp.select([x for _, x in pairs], [x for x, _ in pairs]),
    **_named("FloorToInt floor", _whole(jnp.floor)),
    **_named("CeilToInt ceiling", _whole(jnp.ceil)),
    **_named("IntTrueDiv FloatTrueDiv", jnp.true_divide),
    **_named("Pow PowByNatural FloatPow", jnp.power),
    **{f"BitwiseFn_bitwise_{name}": getattr(jnp, f"bitwise_{name}") for name in ("and", "or")},
    **{
        f"OpaqueUnaryFn_{name}": getattr(jnp, name)
        for name in ("sqrt", "exp", "log", "log2", "sin", "cos", "tan", "tanh")
    },
}
# How each way to round a fraction is a division that rounds down.
_ROUNDINGS: dict[str, Function] = {
    **_named("TruncToInt FloorToInt floor", operator.floordiv),
    **_named("CeilToInt ceiling", lambda top, bottom: (top + bottom - 1) // bottom),
    "RoundToInt": lambda top, bottom: (2 * top + bottom) // (2 * bottom),
}

_OPERATORS = "add sub mul floordiv truediv mod neg pos abs pow eq ne lt le gt ge and_ or_ xor"
# The functions in a graph that work on numbers.
_ARITHMETIC: dict[Any, Function] = {
    **{getattr(operator, name): getattr(operator, name) for name in _OPERATORS.split()},
    operator.lshift: jnp.left_shift,
    operator.rshift: jnp.right_shift,
    math.floor: _OF_ARRAYS["FloorToInt"],
    math.ceil: _OF_ARRAYS["CeilToInt"],
    math.trunc: _OF_ARRAYS["TruncToInt"],
    math.pow: jnp.float_power,
    round: lambda x, digits=None: _whole(jnp.round)(x) if digits is None else jnp.round(x, digits),
    torch.sym_int: _OF_ARRAYS["TruncToInt"],
    torch.sym_float: _OF_ARRAYS["ToFloat"],
    torch.sym_max: jnp.maximum,
    torch.sym_min: jnp.minimum,
    torch.sym_not: jnp.logical_not,
    torch.sym_ite: jnp.where,
    torch.sym_sum: sum,
    torch._sym_sqrt: jnp.sqrt,
}


def _widened(number: Any) -> Any:
    """A number as an array that is as wide as Python's own."""
    array = jnp.asarray(number)
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(jnp.float64)
    return array.astype(jnp.int64) if jnp.issubdtype(array.dtype, jnp.integer) else array


def _expression(number: Any) -> Any:
    """That of a symbolic number, less the data in parts that have one value whatever the data."""

    def settle(part: Any) -> Any:
        bounds = bound_sympy(part)
        return bounds.lower if bounds.is_singleton() else part

    expression = number.node.expr
    if not free_unbacked_symbols(expression):
        return expression
    return expression.replace(lambda part: isinstance(part, functions.Max | functions.Min), settle)


def depends_on_data(number: Any) -> bool:
    return not isinstance(number, int | float) and bool(free_unbacked_symbols(_expression(number)))


def refuse_unless(condition: Any, message: str, *sizes: Any) -> None:
    """Refuses a launch whose shapes make `condition` false. `{0}` stands for the first size."""
    if condition is False:
        raise ExportError(message.format(*sizes))
    if condition is not True:
        shape_poly.shape_assertion(condition, *map(_widened, sizes), error_message=message)


def has_rule(function: Any) -> bool:
    return function in _ARITHMETIC


def apply(function: Any, args: Sequence[Any]) -> Any:
    """Arithmetic on numbers, of which some were read from tensors."""
    widened = jax.tree.map(lambda x: x if isinstance(x, int | float) else _widened(x), list(args))
    return _ARITHMETIC[function](*widened)


def _as_fraction(expression: Any) -> tuple[Any, Any]:
    """The numerator and the denominator that arithmetic without rounding would give."""
    exact = expression.replace(functions.ToFloat, lambda x: x)
    for division in (functions.IntTrueDiv, functions.FloatTrueDiv):
        exact = exact.replace(division, operator.truediv)
    floats = exact.atoms(sympy.Float)
    near = {x: sympy.Rational(x).limit_denominator(_MOST_DENOMINATOR) for x in floats}
    top, bottom = sympy.fraction(sympy.together(exact.xreplace(near)))
    return top, bottom


class Sizes:
    """JAX's value for each expression in the sizes of the arguments."""

    def __init__(self, symbols: Mapping[Any, Any]) -> None:
        self._symbols = dict(symbols)
        self._known = dict(symbols)

    def learn(self, traced: Any, value: Any) -> None:
        """Notes the sizes that a tensor has had.

        The two simplify differently, so JAX may not see that a size which PyTorch works out anew is
        one that it has already.
        """
        if isinstance(traced, torch.Tensor):
            for symbolic, size in zip(traced.shape, value.shape, strict=True):
                if isinstance(symbolic, torch.SymInt):
                    self._known.setdefault(_expression(symbolic), size)

    def value(self, number: Any) -> Any:
        """A Python number if it can be, a symbolic dimension if not, and otherwise an array."""
        if isinstance(number, int | float):
            return number
        expression = _expression(number)
        size = self._size(expression)
        return self.compute(expression) if size is None else size

    def compute(self, expression: Any) -> Any:
        """A Python number if the sizes that it needs are fixed, and otherwise an array."""
        fixed = {x: sympy.Integer(n) for x, n in self._symbols.items() if isinstance(n, int)}
        return self._array(expression.xreplace(fixed))

    def _array(self, expression: Any) -> Any:
        if expression in (sympy.true, sympy.false):
            return bool(expression)
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        if expression in self._symbols:
            return _widened(self._symbols[expression])
        function = _OF_ARRAYS.get(type(expression).__name__)
        if function is None:
            raise ExportError(f"there is no rule to compute {expression} from the sizes")
        return function(*map(self._array, expression.args))

    def _size(self, expression: Any) -> Any:
        """`None` unless JAX's dimensions can express it."""
        if expression.is_Integer:
            return int(expression)
        if expression in self._known:
            return self._known[expression]
        name = type(expression).__name__
        if name in _ROUNDINGS:
            return self._rounded(expression, _ROUNDINGS[name])
        terms = [self._size(term) for term in expression.args]
        if any(term is None for term in terms):
            return None
        if name in ("Pow", "PowByNatural") and isinstance(terms[1], int) and terms[1] > 0:
            return terms[0] ** terms[1]
        return _OF_SIZES[name](*terms) if name in _OF_SIZES else None

    def _rounded(self, expression: Any, divide: Function) -> Any:
        """A size such as `int(height * 1.5)`, which PyTorch works out in floating point."""
        in_floats = self.compute(expression)
        if isinstance(in_floats, int):
            return in_floats
        top, bottom = map(self._size, _as_fraction(expression.args[0]))
        if top is None or bottom is None:
            return None
        size = divide(top, bottom)
        message = "a scaled size is {0}, where PyTorch's rounding makes it {1}"
        refuse_unless(_widened(size) == in_floats, message, size, in_floats)
        return size
