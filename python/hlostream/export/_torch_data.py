"""`Tensor.data`, whose reads `torch.export` cannot follow and whose assignment it loses."""

from typing import Any

import torch
from torch.utils import _pytree

_READ = torch.Tensor.data.__get__
_ASSIGN = torch.Tensor.data.__set__


class DataMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Within it, a tensor whose `data` is assigned stands for the new value from then on."""

    def __init__(self) -> None:
        super().__init__()
        self._assigned: list[tuple[torch.Tensor, torch.Tensor]] = []

    def current(self, value: Any) -> Any:
        """What `value` stands for by now."""
        return next((new for old, new in reversed(self._assigned) if old is value), value)

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function == _ASSIGN:
            self._assigned.append((args[0], self.current(args[1]).detach()))
            return None
        if self._assigned:
            args, kwargs = _pytree.tree_map(self.current, (args, kwargs))
        return args[0].detach() if function == _READ else function(*args, **(kwargs or {}))
