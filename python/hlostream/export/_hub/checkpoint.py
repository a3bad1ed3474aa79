"""Giving a model's weights the names that its checkpoint has for them.

transformers renames tensors as it loads them, by rules that change between its versions. So they
are recognised by their contents.
"""

import difflib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch
from transformers.utils import cached_file

from hlostream._arrays import Array
from hlostream._program import WEIGHTS, WEIGHTS_INDEX, shard_names
from hlostream.export._source import Source

# The stored types that bind to an argument of 32-bit floats.
_BINDABLE = (torch.float32, torch.bfloat16, torch.float16)
_SAMPLE_LENGTH = 16


def find_file(repo: str, name: str) -> Path | None:
    path = cached_file(repo, name, _raise_exceptions_for_missing_entries=False)
    return None if path is None else Path(path)


def find_files(repo: str) -> dict[str, Path]:
    """The safetensors file that the model was loaded from, or the index of its shards, by name."""
    for name in (WEIGHTS, WEIGHTS_INDEX):
        if path := find_file(repo, name):
            return {name: path}
    return {}


class _Stored:
    """The tensors of a checkpoint, which are read only when they are compared."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        paths = list(files.values())
        if WEIGHTS_INDEX in files:
            paths = [paths[0].with_name(shard) for shard in shard_names(paths[0])]
        self._readers: dict[str, Any] = {}
        self._keys: dict[object, list[str]] = defaultdict(list)
        for path in paths:
            reader: Any = safetensors.safe_open(path, "pt")
            for key in reader.offset_keys():
                tensor = reader.get_tensor(key)
                if tensor.dtype in _BINDABLE:
                    sample = tensor.reshape(-1)[:_SAMPLE_LENGTH].float().numpy()
                    self._keys[tuple(tensor.shape), sample.tobytes()].append(key)
                    self._readers[key] = reader

    def find(self, name: str, array: Array) -> str | None:
        """The key of a tensor that equals `array`. Of several, it is the one most like `name`."""
        keys = self._keys.get((array.shape, array.flat[:_SAMPLE_LENGTH].tobytes()), [])
        for key in sorted(keys, key=lambda key: -difflib.SequenceMatcher(None, name, key).ratio()):
            stored = self._readers[key].get_tensor(key).float().numpy()
            if np.array_equal(stored, array, equal_nan=True):
                return key
        return None


def use_stored_names(source: Source, files: Mapping[str, Path]) -> dict[str, Array]:
    """Makes `source` take its weights under the checkpoint's keys.

    Returns those that the checkpoint lacks, because loading made them or rearranged them.
    """
    stored = _Stored(files)
    arrays = source.arguments["weights"]
    keys = {}
    extra = {}
    for name, array in arrays.items():
        key = stored.find(name, array)
        if key is None:
            # The checkpoint may use the same name for the tensor as it was before.
            key = f"extra.{name}" if files else name
            extra[key] = np.array(array, order="C")
        keys[name] = key

    function = source.function
    source.function = lambda weights, **inputs: function(
        weights={name: weights[key] for name, key in keys.items()}, **inputs
    )
    source.arguments["weights"] = {key: arrays[name] for name, key in keys.items()}
    return extra
