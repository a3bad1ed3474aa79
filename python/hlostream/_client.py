"""The runtime's entry point."""

import json
from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any

from hlostream import _native
from hlostream._arrays import as_array
from hlostream._buffer import Buffer
from hlostream._executable import Executable
from hlostream._messages import Subscription
from hlostream._pending import Pending, nothing
from hlostream._program import Program


def _toml_lines(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _toml_lines(value, f"{prefix}{json.dumps(key)}.")
        elif value is not None:
            yield f"{prefix}{json.dumps(key)} = {json.dumps(value, ensure_ascii=False)}"


class Client:
    """Devices, their compute threads and a compile cache. Make one.

    The keywords are the keys of the configuration file, with a dict for each of its tables:
    `Client(threads=4, outfeed={"subscription_bytes": "1 MiB"})`.
    """

    def __init__(self, **settings: Any) -> None:
        self._client = _native.Client("\n".join(_toml_lines(settings)))

    @property
    def platform(self) -> str:
        """`cpu` or `cuda`."""
        return self._client.platform()

    @property
    def device_count(self) -> int:
        """Devices are numbered from 0."""
        return self._client.device_count()

    def compile(
        self, program: Program | str | PathLike[str], *, device: int = 0
    ) -> Pending[Executable[Buffer]]:
        """Compiles a program, or the file or folder at a path, with its weights on `device`."""
        if not isinstance(program, Program):
            program = Program.load(program)
        formats = program._formats
        files = list(program._weight_files.values())
        weights = list(program._weights.items())
        compiled = self._client.compile(program._source, files, weights, device)
        return Pending(compiled, lambda executable: Executable(executable, formats, {}, False))

    def upload(self, array: Any, *, device: int = 0) -> Pending[Buffer]:
        """Copies an array to a device. Nothing may write to it until the result is there."""
        return Pending(self._client.upload(as_array(array), device), Buffer)

    def share(self, array: Any, *, device: int = 0) -> Pending[Buffer]:
        """Like `upload`, but a CPU buffer reads a row-major array in place.

        Nothing may write to the array while the buffer, or an execution that reads it, is alive.
        """
        return Pending(self._client.share(as_array(array), device), Buffer)

    def subscribe(self) -> Subscription:
        """All the outfeed of all executions from now on."""
        return Subscription(self._client.subscribe(), {})

    def statistics(self) -> dict[str, int]:
        """Counts of executions, compiles and garbage."""
        return dict(self._client.statistics())

    def shutdown(self, timeout: float | None = None) -> Pending[None]:
        """Refuses new work and finishes the rest, or cancels it after `timeout` seconds."""
        return Pending(self._client.shutdown(timeout), nothing)
