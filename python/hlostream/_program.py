"""A program with its weights, and the folder that it is saved as."""

import json
import os
import re
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from hlostream import _native
from hlostream._arrays import Array

ARTIFACT = "model.jaxexport"
TEXT = "model.mlir"
WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"
# The weights that somebody else's checkpoint does not hold.
EXTRA_WEIGHTS = "extra.safetensors"

# The keys in a safetensors file's metadata that hold format strings.
_FORMAT_KEY = "outfeed.{}.format"
_FORMAT_PATTERN = re.compile(r"outfeed\.(\d+)\.format")


def shard_names(index: Path) -> list[str]:
    """The files beside `index` that it lists."""
    return sorted(
        {Path(name).name for name in json.loads(index.read_text())["weight_map"].values()}
    )


def _read_formats(file: Path) -> dict[int, str]:
    """A file that cannot be read has none: loading its tensors reports what is wrong."""
    try:
        with file.open("rb") as stream:
            length = int.from_bytes(stream.read(8), "little")
            header = json.loads(stream.read(min(length, file.stat().st_size)))
        entries = header["__metadata__"].items()
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}
    return {int(key[1]): text for name, text in entries if (key := _FORMAT_PATTERN.fullmatch(name))}


def _replace(target: Path, write: Callable[[Path], object]) -> None:
    """Writes a file so that a failure keeps the old one."""
    temporary = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        # safetensors would leave a file that only its owner can read.
        temporary.touch()
        usual_mode = temporary.stat().st_mode
        write(temporary)
        temporary.chmod(usual_mode)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


class Program:
    """What `Client.compile` takes. It comes from `export`, a builder, `load` or `from_bytes`."""

    error: float | None = None
    """How far the export's results were from the source framework's, if it was checked.

    It is the largest difference in any result, divided by that result's largest magnitude.
    """

    def __init__(self, source: _native.Source, contents: bytes | Path) -> None:
        self._source = source
        self._contents = contents
        self._weights: Mapping[str, Array] = {}
        # By the names that they are saved under.
        self._weight_files: Mapping[str, Path] = {}
        self._formats: Mapping[int, str] = {}

    @staticmethod
    def from_bytes(contents: bytes | str) -> "Program":
        """StableHLO text, a portable artifact or a serialised `jax.export`."""
        contents = contents.encode() if isinstance(contents, str) else bytes(memoryview(contents))
        return Program(_native.Source.from_bytes(contents), contents)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Program":
        """A program's file, or a folder that `save` wrote. Tensors are read when it is compiled."""
        path = Path(path).absolute()
        if not path.is_dir():
            return Program(_native.Source.file(path), path)

        file = path / TEXT if (path / TEXT).exists() else path / ARTIFACT
        program = Program.load(file)
        names = [WEIGHTS if (path / WEIGHTS).exists() else WEIGHTS_INDEX, EXTRA_WEIGHTS]
        program._weight_files = {name: path / name for name in names if (path / name).exists()}
        program._formats = _read_formats(path / WEIGHTS)
        return program

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `model.jaxexport`, or `model.mlir` for text, and any weights as safetensors.

        It replaces the program that the folder had.
        """
        folder = Path(folder)
        contents = self._contents
        if isinstance(contents, Path):
            contents = contents.read_bytes()

        is_text = b"\0" not in contents[:1024]
        writers: dict[str, Callable[[Path], object]] = {
            TEXT if is_text else ARTIFACT: lambda target: target.write_bytes(contents)
        }
        for name, file in self._weight_files.items():
            writers[name] = partial(shutil.copyfile, file)
            for shard in shard_names(file) if name == WEIGHTS_INDEX else []:
                writers[shard] = partial(shutil.copyfile, file.with_name(shard))
        if self._weights or (self._formats and not self._weight_files):
            writers[EXTRA_WEIGHTS if self._weight_files else WEIGHTS] = self._write_weights

        if WEIGHTS_INDEX in writers and (folder / WEIGHTS).exists():
            raise FileExistsError(f"{folder / WEIGHTS} would hide the sharded weights: remove it")
        folder.mkdir(parents=True, exist_ok=True)
        for name, write in writers.items():
            _replace(folder / name, write)
        for name in {ARTIFACT, TEXT, EXTRA_WEIGHTS} - writers.keys():
            (folder / name).unlink(missing_ok=True)

    def _write_weights(self, target: Path) -> None:
        # Only an export has weights in memory, and exporting needs this package.
        from safetensors.numpy import save_file

        metadata = {_FORMAT_KEY.format(number): text for number, text in self._formats.items()}
        save_file(dict(self._weights), target, metadata or None)
