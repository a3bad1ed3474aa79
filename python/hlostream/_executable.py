"""Compiled programs."""

import asyncio
import copy
import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Generic, Literal, TypeAlias, cast

from hlostream import _functions, _native
from hlostream._arguments import HELPERS, children, dotted
from hlostream._arrays import Array, DType
from hlostream._buffer import Buffer
from hlostream._execution import Execution, Output, Stream
from hlostream._functions import Function
from hlostream._messages import Subscription
from hlostream._pending import Pending, Token
from hlostream._results import Rebuild, ResultForm, rebuild_from_names
from hlostream._switches import SHARED, Switches
from hlostream._write_back import WriteBack

Quantisation: TypeAlias = Literal["int8", "int4"]


@dataclass(frozen=True)
class Parameter:
    """An argument that calls must give. A dimension that varies is `None`."""

    name: str | None
    shape: tuple[int | None, ...]
    dtype: DType | None
    """`None` for an argument that the program ignores, which takes any value or none."""


class Executable(Generic[Output]):
    """A compiled program, which any number of tasks and threads can call at once.

    The methods that bind or set something return another. All that a call changes is state: a bound
    argument that the program updates is carried from each call to the next.
    """

    def __init__(
        self,
        executable: _native.Executable,
        formats: Mapping[int, str],
        rebuild: Rebuild | None,
        switches: Switches,
    ) -> None:
        self._executable = executable
        self._formats = formats
        self._rebuild = rebuild
        self._children = partial(children, switches)
        self._shared = switches.get(SHARED, {})
        self._async_functions: Mapping[str, Function] = {}
        self._is_sharded = False

        names, _ = executable.names()
        self._paths = [dotted(name or "") for name in names]
        keys = executable.result_keys()
        updated = [
            (at, to) for at, to in enumerate(executable.updated_arguments()) if to is not None
        ]
        self._form = ResultForm({keys[at]: at for at, _ in updated})
        self._updates_by_path = {self._paths[to]: at for at, to in updated}
        aliases = [(name, index) for index, name in enumerate(names) if name]
        aliases += [(keys[at], to) for at, to in updated]
        executable.set_paths(self._paths, [(k, to) for k, to in aliases if k != self._paths[to]])

    def _with(self, executable: _native.Executable) -> "Executable[Output]":
        changed = copy.copy(self)
        changed._executable = executable
        return changed

    @property
    def parameters(self) -> list[Parameter]:
        """The arguments that are not bound, in order."""
        return [Parameter(*fields) for fields in self._executable.parameters()]

    @property
    def result_names(self) -> list[str]:
        """A name for each output, such as `logits` or `out0`, then the keys of any `updates`."""
        return self._executable.result_keys()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Execution[Output]:
        """Launches the program, and returns at once.

        An argument is a buffer, an array, a number, or a tree of those such as the program was
        exported with. Arrays are copied before this returns. An NNX object or a ref that the
        program updates has its new values once the execution has been waited for.
        """
        if self._async_functions or self._updates_by_path:
            return self._launch(args, kwargs, is_streamed=False)
        run = self._executable.launch(
            HELPERS, self._children, args, kwargs, False, self._is_sharded
        )
        return Execution(run, self._form)

    def stream(self, /, *args: Any, **kwargs: Any) -> Stream[Output]:
        """Launches the program, with a subscription to all of this execution's outfeed."""
        return cast(Stream[Output], self._launch(args, kwargs, is_streamed=True))

    def _launch(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], is_streamed: bool
    ) -> Execution[Output]:
        loop = asyncio._get_running_loop() if self._async_functions else None
        if self._async_functions and loop is None:
            raise RuntimeError("a program with an async host function needs a running event loop")
        executable = self._executable
        queues = []
        for target, function in self._async_functions.items():
            executable, requests = executable.with_requests(target)
            queues.append((function, requests))

        write_back = WriteBack(self._updates_by_path, self._shared)
        noting = partial(self._children, write_back=write_back)
        run = executable.launch(HELPERS, noting, args, kwargs, is_streamed, self._is_sharded)
        for function, requests in queues:
            _functions.serve(function, requests, run)
        execution: Execution[Output]
        if is_streamed:
            execution = Stream(run, self._form, write_back, self._formats)
        else:
            execution = Execution(run, self._form, write_back)
        execution._serving_loop = loop
        return execution

    def bind(self, /, **arguments: Any) -> "Executable[Output]":
        """Gives arguments for every call. Each call copies an array, so upload a large one."""
        return self._with(
            self._executable.bind(HELPERS, self._children, arguments, self._is_sharded)
        )

    def load(
        self,
        *files: str | PathLike[str],
        under: str | None = None,
        quantise: Quantisation | None = None,
        device: int = 0,
    ) -> Pending["Executable[Output]"]:
        """Binds the tensors of safetensors, `.npz` or `.npy` files by their names.

        With `under`, they are for that argument alone. `quantise` holds weights in 8 or 4 bits.
        """
        paths = [Path(file) for file in files]
        return Pending(self._executable.load((paths, under, quantise), device), self._with)

    def with_function(self, target: str, function: Function) -> "Executable[Output]":
        """Binds a custom call's name, or `send:N`, `recv:N` or `callback:N`, to `function`.

        That takes the operands as arrays and the attributes as keywords, and returns an array, a
        tuple of arrays or `None`. An `async def` runs on the event loop of the launch, and any
        other function on a thread of the runtime's.
        """
        executable = self._executable
        async_functions = dict(self._async_functions)
        if inspect.iscoroutinefunction(function):
            async_functions[target] = function
        else:
            async_functions.pop(target, None)
            executable = executable.with_function(target, _functions.adapt(function))
        changed = self._with(executable)
        changed._async_functions = async_functions
        return changed

    def with_options(
        self,
        *,
        priority: Literal["low", "normal", "high"] | None = None,
        timeout: float | None = None,
        discard_outfeed: bool | None = None,
        device: int | None = None,
        after: Iterable[Token] = (),
        donate: Iterable[str] | None = None,
    ) -> "Executable[Output]":
        """Changes the options that are given.

        A launch fails after `timeout` seconds, may send outfeed that nobody reads if
        `discard_outfeed`, runs on `device`, and starts once the tokens `after` have succeeded.
        It deletes the buffers that it is given for the arguments `donate`, so that results can take
        over their memory.
        """
        tokens = [token._token for token in after]
        donates = None if donate is None else self._select(donate)
        options = priority, timeout, discard_outfeed, device, tokens, donates
        return self._with(self._executable.with_options(*options))

    def _select(self, names: Iterable[str]) -> list[bool]:
        """For each parameter, whether it is one of the arguments `names` or within one."""
        prefixes = [f"{dotted(name)}." for name in ([names] if isinstance(names, str) else names)]
        paths = [f"{path or f'arg{index}'}." for index, path in enumerate(self._paths)]
        for prefix in prefixes:
            if not any(path.startswith(prefix) for path in paths):
                raise ValueError(f"the program has no argument called `{prefix[:-1]}`")
        return [path.startswith(tuple(prefixes)) for path in paths]

    def structured(self) -> Any:
        """The form whose result is the function's own tree of buffers.

        A program from a file has dicts, tuples and namespaces in place of the function's classes.
        """
        rebuild = self._rebuild
        if rebuild is None:
            _, names = self._executable.names()
            updates = set(self._form.updates.values())
            rebuild = rebuild_from_names([n for at, n in enumerate(names) if at not in updates])
        changed = copy.copy(self)
        changed._form = ResultForm(self._form.updates, rebuild)
        return changed

    def sharded(self) -> "Executable[list[Buffer]]":
        """The form for replicas or kept shards, whose outputs are indexed `[result][device]`.

        A list of buffers is then one argument, with a buffer for each device.
        """
        changed: Executable[Any] = copy.copy(self)
        changed._is_sharded = True
        return changed

    def assemble(self, result: int, shards: Sequence[Buffer]) -> Pending[Array]:
        """The whole of a result, from the shards that a program which keeps them gave."""
        buffers = [shard._buffer for shard in shards]
        return Pending(self._executable.assemble(result, buffers), lambda array: array)

    def subscribe(self, consumer: int = 0) -> Subscription:
        """The messages for `consumer` of all its executions from now on."""
        return Subscription(self._executable.subscribe(consumer), self._formats)
