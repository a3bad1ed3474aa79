"""What PyTorch assumed of the sizes that vary, while it traced. Each launch checks it."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from hlostream.export._torch_numbers import Sizes, refuse_unless

# No size reaches this. PyTorch compares sizes with larger numbers that mean "to the end".
_ENDLESS = 2**40


class Guards:
    """The conditions under which a trace holds, for inputs whose `axes` have these names."""

    def __init__(self, inputs: Sequence[torch.Tensor], axes: Sequence[Mapping[int, str]]) -> None:
        self._names: dict[Any, str] = {}
        self._conditions: dict[Any, str] = {}
        self._bounds: dict[str, tuple[int, int]] = {}
        self.examples: dict[str, int] = {}
        """The sizes that were traced, by name."""

        environment = None
        for tensor, names in zip(inputs, axes, strict=True):
            for axis, name in names.items():
                size = tensor.shape[axis].node
                environment = size.shape_env
                # `expr` has what PyTorch found the size to be equal to.
                self._names[size._expr] = name
                self.examples[name] = int(size.hint)
        self._symbols = {name: symbol for symbol, name in reversed(self._names.items())}
        if environment is not None:
            self._read_bounds(environment)
            self._read_conditions(environment)

    def _read_bounds(self, environment: Any) -> None:
        for symbol, name in self._names.items():
            bounds = environment.var_to_range[symbol]
            lower, upper = self._bounds.get(name, (1, _ENDLESS))
            # PyTorch assumes 2 or more of any size, whether or not the module needs it.
            lower = max(lower, bounds.lower) if bounds.lower > 2 else lower
            self._bounds[name] = int(lower), int(min(upper, bounds.upper))

    def _read_conditions(self, environment: Any) -> None:
        deferred = environment.deferred_runtime_asserts.values()
        found = [guard.expr for guard in environment.guards]
        found += [assertion.expr for assertions in deferred for assertion in assertions]
        found += [sympy.Eq(*pair) for pair in environment.replacements.items()]

        firsts = {symbol: self._symbols[name] for symbol, name in self._names.items()}
        ranges = {}
        for name, (lower, upper) in self._bounds.items():
            size = self._symbols[name]
            ranges[size] = ValueRanges(lower, upper)
            if lower > 1:
                self._add(size >= lower)
            if upper < _ENDLESS:
                self._add(size <= upper)
        for condition in found:
            # One with other symbols is about data, and the graph asserts it.
            if condition.free_symbols <= self._names.keys():
                condition = condition.xreplace(firsts)
                if bound_sympy(condition, ranges).lower != sympy.true:
                    self._add(condition)

    def _add(self, condition: Any) -> None:
        names = {str(symbol): name for symbol, name in self._names.items()}
        text = PythonPrinter().doprint(condition)
        text = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)
        self._conditions[condition] = f"the module was traced for sizes with {text}"

    @property
    def constraints(self) -> list[str]:
        """The bounds in JAX's words, since it needs them to work out shapes."""
        lower = [f"{name} >= {low}" for name, (low, _) in self._bounds.items() if low > 1]
        upper = [f"{name} <= {high}" for name, (_, high) in self._bounds.items() if high < 2**31]
        return lower + upper

    def _unless_ones(self, names: Collection[str]) -> Any:
        """False where these sizes are 1, and no other is."""
        symbols = self._symbols.items()
        return sympy.Or(*((sympy.Ne if name in names else sympy.Eq)(x, 1) for name, x in symbols))

    def refuse_ones(self, names: Collection[str]) -> None:
        """Adds that the trace does not hold where these sizes are 1, and no other is."""
        listed = " and ".join(names)
        reason = f"the module acts otherwise with a size of 1 for {listed} than it was traced to"
        self._conditions[self._unless_ones(names)] = reason

    def restrict_ones(self, names: Collection[str], others: "Guards") -> None:
        """Adds that where just these sizes are 1, the rest must meet the conditions of `others`."""
        ours = {symbol: self._symbols[name] for name, symbol in others._symbols.items()}
        for condition, reason in others._conditions.items():
            condition = condition.xreplace(ours)
            if condition not in self._conditions:
                either = sympy.Or(self._unless_ones(names), condition)
                self._conditions[either] = f"with a size of 1 for {' and '.join(names)}, {reason}"

    def sizes(self, given: Mapping[str, Any]) -> Sizes:
        return Sizes({symbol: given[name] for symbol, name in self._names.items()})

    def admit(self, given: Mapping[str, int]) -> bool:
        return all(map(self.sizes(given).compute, self._conditions))

    def check(self, given: Mapping[str, Any]) -> None:
        """Makes the program refuse the sizes that break a condition."""
        sizes = self.sizes(given)
        for condition, reason in self._conditions.items():
            names = sorted(self._names[symbol] for symbol in condition.free_symbols)
            found = " and ".join(f"{name} is {{{at}}}" for at, name in enumerate(names))
            refuse_unless(sizes.compute(condition), f"{reason}: {found}", *map(given.get, names))
