"""Seeded arguments for the programs to time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Program = tuple[Callable[..., Any], list[Any]]
RANDOM = np.random.default_rng(0)


def normal(*shape: int, scale: float = 1.0, dtype: Any = np.float32) -> Any:
    return (RANDOM.standard_normal(shape, np.float32) * scale).astype(dtype)


def weights(*shape: int, dtype: Any = np.float32) -> Any:
    return normal(*shape, scale=shape[-2] ** -0.5, dtype=dtype)


def uniform(*shape: int) -> Any:
    return RANDOM.random(shape, np.float32)


def integers(end: int, *shape: int) -> Any:
    return RANDOM.integers(0, end, shape, np.int32)
