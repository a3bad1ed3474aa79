#!/usr/bin/env python3
"""Rewrites the list in docs/pytorch-ops.md of what an export refuses, from the exporter's rules."""

import ast
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from hlostream.export import _aten

PAGE = Path(__file__).resolve().parent.parent / "docs/pytorch-ops.md"
HEADING = "## What is refused\n"
VERSION = "PyTorch " + ".".join(torch.__version__.split(".")[:2])

# How the names of ops begin, and where PyTorch offers them.
NAMESPACES = {"linalg_": torch.linalg, "special_": torch.special, "fft_": torch.fft}
# Words in the names of the ops for other kinds of tensors, and for other devices.
SPECIAL_WORDS = (
    "batch_norm_ cudnn fbgemm hspmm indices int_repr miopen mkldnn native_norm q_per_ q_scale "
    "q_zero qscheme quantize sparse to_padded values"
)


def is_public(name: str) -> bool:
    if name.startswith("_") or name.endswith("_") or "backward" in name or "__" in name:
        return False
    if any(word in name for word in SPECIAL_WORDS.split()):
        return False
    for prefix, namespace in NAMESPACES.items():
        if name.startswith(prefix):
            return hasattr(namespace, name.removeprefix(prefix))
    return any(hasattr(place, name) for place in (torch, torch.Tensor, torch.nn.functional))


def public_ops() -> Iterator[Any]:
    """The overloads behind PyTorch's public functions, less those that write to an argument."""
    for full_name in sorted(torch._C._dispatch_get_all_op_names()):
        namespace, _, rest = full_name.partition("::")
        name, _, overload = rest.partition(".")
        if namespace == "aten" and is_public(name):
            op = getattr(getattr(torch.ops.aten, name), overload or "default")
            gives_tensor = any("Tensor" in str(result.type) for result in op._schema.returns)
            if not op._schema.is_mutable and (gives_tensor or reason_tagged(op)):
                yield op


def reason_tagged(op: Any) -> str | None:
    if torch.Tag.nondeterministic_seeded in op.tags:
        return "They are random"
    if torch.Tag.dynamic_output_shape in op.tags:
        return "A result's size depends on data"
    if torch.Tag.data_dependent_output in op.tags:
        return "They give a Python value that depends on data"
    return None


def refused_ops() -> dict[str, set[str]]:
    """Their names, by reason."""
    decomposed = _aten.decompositions()
    refused = defaultdict(set)
    for op in public_ops():
        if _aten.has_rule(op) or torch._C._dispatch_has_kernel_for_dispatch_key(
            op.name(), "CompositeImplicitAutograd"
        ):
            continue
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        if is_random or not (op in decomposed or _aten.further_decompositions([op])):
            refused[reason_tagged(op) or "They have no rule"].add(op._opname)
    return refused


def refused_uses() -> list[str]:
    """The messages with which rules refuse some of their ops' arguments."""
    messages = []
    for path in Path(_aten.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
                messages += [str(x.value) for x in node.exc.args if isinstance(x, ast.Constant)]
    return sorted(messages, key=str.lower)


def page() -> str:
    introduction = (
        f"`scripts/list_pytorch_ops.py` writes this section from the rules, for {VERSION}. An op "
        "that PyTorch writes in terms of one of these is refused with it, as `dropout` is when it "
        "trains. So are the ops of sparse, nested and quantised tensors, and those of one vendor's "
        "library. The error names the op."
    )
    lines = [textwrap.fill(introduction, 100), "", "| Why | Ops |", "|---|---|"]
    for reason, names in sorted(refused_ops().items()):
        lines.append(f"| {reason} | {', '.join(f'`{name}`' for name in sorted(names))} |")
    lines += ["", "Other ops are refused for some arguments, with these messages:", ""]
    lines += [f"- {message}" for message in refused_uses()]
    written_by_hand = PAGE.read_text().partition(HEADING)[0]
    return "\n".join([written_by_hand + HEADING, *lines, ""])


if __name__ == "__main__":
    PAGE.write_text(page())
