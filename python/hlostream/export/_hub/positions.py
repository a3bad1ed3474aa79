"""Models that take a token's position from the length of their cache or of their input.

The loop's cache is always as long as the context, and it reads a prompt in chunks.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from hlostream.export._errors import ExportError
from hlostream.export._torch_attributes import Attributes


def _long_rotations(model: Any) -> Iterator[tuple[Any, int]]:
    """The rotary embeddings that change for a sequence longer than some length, with that."""
    for part in model.modules():
        if "longrope" in str(getattr(part, "rope_type", "")):
            settings = part.config.rope_parameters
            for each in [settings] if "rope_type" in settings else settings.values():
                if each["rope_type"] == "longrope":
                    yield part, each["original_max_position_embeddings"]


def longest_short(model: Any, context: int) -> int:
    """The length beyond which every token of a sequence is rotated otherwise, or `context`."""
    lengths = {length for _, length in _long_rotations(model) if length < context}
    if len(lengths) > 1:
        raise ExportError("the model's rotary embeddings change at more than one length")
    return next(iter(lengths), context)


@contextmanager
def rotating_for(model: Any, length: torch.Tensor) -> Iterator[None]:
    """Makes the rotary embeddings act as for a sequence of `length`.

    They go by the largest position that they are given, so they get the last one as well.
    """

    def add_last(_: Any, args: Any, kwargs: Any) -> Any:
        given = kwargs["position_ids"] if "position_ids" in kwargs else args[1]
        last = (length - 1).expand(*given.shape[:-1], 1)
        positions = torch.cat([given.minimum(last), last], -1)
        if "position_ids" in kwargs:
            return args, kwargs | {"position_ids": positions}
        return (args[0], positions, *args[2:]), kwargs

    def drop_last(_: Any, __: Any, tables: Any) -> Any:
        return tuple(table[..., :-1, :] for table in tables)

    with ExitStack() as hooks:
        for part in dict(_long_rotations(model)):
            hooks.enter_context(part.register_forward_pre_hook(add_last, with_kwargs=True))
            hooks.enter_context(part.register_forward_hook(drop_last))
        yield


@contextmanager
def windows_before(model: Any, end: torch.Tensor, context: int) -> Iterator[None]:
    """Moves the masks of GPT-Neo's local layers, whose last rows it takes for the new tokens.

    Those rows become the ones of the positions before `end`.
    """
    modules = model.named_modules()
    local = {name: part for name, part in modules if type(part).__name__ == "GPTNeoSelfAttention"}
    masks = {}
    for name, part in local.items():
        if part.attention_type == "local":
            columns = torch.arange(context)
            distances = (columns + end - context)[:, None] - columns
            is_seen = (distances >= 0) & (distances < part.config.window_size)
            masks[f"{name}.bias"] = is_seen[None, None]
    with Attributes(model, {}) as attributes:
        attributes.replace(masks)
        yield
