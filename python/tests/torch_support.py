"""Exporting small PyTorch modules, and comparing them with PyTorch."""

import copy

import jax
import numpy as np
import torch

import hlostream


class Apply(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def compiled(module, *examples, **options):
    module = module if isinstance(module, torch.nn.Module) else Apply(module)
    return hlostream.Client().compile(hlostream.export(module, *examples, **options)).wait()


def assert_agrees(model, module, *inputs, tolerance=1e-4):
    if isinstance(module, torch.nn.Module):
        module = copy.deepcopy(module).eval()
    with torch.no_grad():
        expected = jax.tree.leaves(module(*inputs))
    for found, result in zip(model(*inputs).wait(), expected, strict=True):
        np.testing.assert_allclose(
            np.asarray(found), result.resolve_neg().numpy(), tolerance, tolerance, strict=True
        )
