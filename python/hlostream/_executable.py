"""Compiled programs."""

import asyncio
import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Generic, Literal, cast

from hlostream import _arguments, _functions, _native
from hlostream._arrays import DType
from hlostream._buffer import Buffer
from hlostream._execution import Execution, Output, Stream
from hlostream._functions import Function
from hlostream._messages import Subscription
from hlostream._pending import Pending, Token


@dataclass(frozen=True)
class Parameter:
    """An argument that calls must give. A dimension that varies is `None`."""

    name: str | None
    shape: tuple[int | None, ...]
    dtype: DType | None
    """`None` for an argument that the program ignores, which takes any value or none."""


class Executable(Generic[Output]):
    """A compiled program, which any number of tasks and threads can call at once.

    It is immutable: the methods that bind or set something return another.
    """

    def __init__(
        self,
        executable: _native.Executable,
        formats: Mapping[int, str],
        async_functions: Mapping[str, Function],
        is_sharded: bool,
    ) -> None:
        self._executable = executable
        self._formats = formats
        self._async_functions = async_functions
        self._is_sharded = is_sharded
        self._parameters = [Parameter(*fields) for fields in executable.parameters()]
        self._dtypes = [parameter.dtype for parameter in self._parameters]
        self._paths = [_arguments.dotted(parameter.name or "") for parameter in self._parameters]
        self._dtype_by_path = dict(zip(self._paths, self._dtypes, strict=True))

    def _with(self, executable: _native.Executable) -> "Executable[Output]":
        return Executable(executable, self._formats, self._async_functions, self._is_sharded)

    @property
    def parameters(self) -> list[Parameter]:
        """The arguments that are not bound, in order."""
        return list(self._parameters)

    @property
    def result_names(self) -> list[str]:
        """A name for each output, such as `logits` or `cache.0`, or else `out0`."""
        return self._executable.result_keys()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Execution[Output]:
        """Launches the program, and returns at once.

        An argument is a buffer, an array, a number, or a dict, tuple or list of those. Arrays are
        copied before this returns.
        """
        if kwargs or self._async_functions:
            return self._launch(args, kwargs, is_streamed=False)
        values = _arguments.by_position(args, self._paths, self._dtypes, self._is_sharded)
        return Execution(self._executable.launch(values, None, False, self._is_sharded))

    def stream(self, /, *args: Any, **kwargs: Any) -> Stream[Output]:
        """Launches the program, with a subscription to all of this execution's outfeed."""
        return cast(Stream[Output], self._launch(args, kwargs, is_streamed=True))

    def _by_name(self, values: Mapping[str, Any]) -> list[tuple[str, Any]]:
        named = []
        for name, tree in values.items():
            for path, value in _arguments.leaves(name, tree, self._is_sharded):
                dtype = self._dtype_by_path.get(_arguments.dotted(path))
                named.append((path, _arguments.to_native(f"`{path}`", value, dtype)))
        return named

    def _launch(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], is_streamed: bool
    ) -> Execution[Output]:
        named = self._by_name(kwargs)
        given = {_arguments.dotted(path) for path, _ in named}
        left = [at for at, path in enumerate(self._paths) if path not in given]
        paths = [self._paths[at] for at in left]
        dtypes = [self._dtypes[at] for at in left]
        positional = _arguments.by_position(args, paths, dtypes, self._is_sharded)

        loop = asyncio._get_running_loop() if self._async_functions else None
        if self._async_functions and loop is None:
            raise RuntimeError("a program with an async host function needs a running event loop")
        executable = self._executable
        queues = []
        for target, function in self._async_functions.items():
            executable, requests = executable.with_requests(target)
            queues.append((function, requests))

        run = executable.launch(positional, named, is_streamed, self._is_sharded)
        for function, requests in queues:
            _functions.serve(function, requests, run)
        execution: Execution[Output] = Stream(run, self._formats) if is_streamed else Execution(run)
        execution._serving_loop = loop
        return execution

    def bind(self, /, **arguments: Any) -> "Executable[Output]":
        """Gives arguments for every call. Each call copies an array, so upload a large one."""
        executable = self._executable
        for path, value in self._by_name(arguments):
            executable = executable.bind(path, value)
        return self._with(executable)

    def load(self, *files: str | PathLike[str], device: int = 0) -> Pending["Executable[Output]"]:
        """Binds the tensors of safetensors, `.npz` or `.npy` files by their names."""
        return Pending(self._executable.load([Path(file) for file in files], device), self._with)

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
        return Executable(executable, self._formats, async_functions, self._is_sharded)

    def with_options(
        self,
        *,
        priority: Literal["low", "normal", "high"] | None = None,
        timeout: float | None = None,
        discard_outfeed: bool | None = None,
        device: int | None = None,
        after: Iterable[Token] = (),
    ) -> "Executable[Output]":
        """Changes the options that are given.

        A launch fails after `timeout` seconds, may send outfeed that nobody reads if
        `discard_outfeed`, runs on `device`, and starts once the tokens `after` have succeeded.
        """
        tokens = [token._token for token in after]
        changed = self._executable.with_options(priority, timeout, discard_outfeed, device, tokens)
        return self._with(changed)

    def sharded(self) -> "Executable[list[Buffer]]":
        """The form for several replicas, whose outputs are indexed `[result][device]`.

        A list of buffers is then one argument, with a buffer for each device.
        """
        return Executable(self._executable, self._formats, self._async_functions, True)

    def subscribe(self, consumer: int = 0) -> Subscription:
        """The messages for `consumer` of all its executions from now on."""
        return Subscription(self._executable.subscribe(consumer), self._formats)
