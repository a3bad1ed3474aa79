"""Python's arithmetic on sizes, which a graph holds beside PyTorch's ops."""

import operator
from typing import Any

import jax
import torch

FUNCTIONS: dict[Any, Any] = {
    operator.getitem: operator.getitem,
    torch.sym_max: jax.core.max_dim,
    torch.sym_min: jax.core.min_dim,
    torch.sym_float: lambda size: size * 1.0,
} | {
    getattr(operator, name): getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "pow")
}
