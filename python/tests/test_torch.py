"""Exporting PyTorch modules: names, types, control flow, assertions and failures."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch_support import Apply, assert_agrees, compiled

import hlostream

X = torch.linspace(-1, 2, 24).reshape(3, 8)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 4)
        self.head = nn.Linear(4, 10, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("scale", torch.tensor(2.0))
        self.register_buffer("positions", torch.randn(16, 4), persistent=False)
        self.offset = torch.randn(4)

    def forward(self, ids, unused, shift=0.0):
        hidden = self.embed(ids) + self.positions[: ids.shape[1]] + self.offset
        return {"logits": self.head(hidden) * self.scale + shift, "hidden": hidden}


def test_names_buffers_and_bounds(tmp_path):
    torch.manual_seed(0)
    module = Tied()
    varying = {"ids": {0: "batch", 1: "length"}}
    ids = torch.tensor([[1, 2, 3]])
    hlostream.export(module, ids, X, kwargs={"shift": 1.0}, varying=varying).save(tmp_path)
    assert set(load_file(tmp_path / "model.safetensors")) == {"embed.weight", "scale"}

    model = hlostream.Client().compile(tmp_path).wait()
    assert [parameter.name for parameter in model.parameters] == ["ids", "unused"]
    assert model.result_names == ["logits", "hidden"]
    for ids in (torch.randint(10, (2, 16)), torch.randint(10, (1, 1), dtype=torch.int32)):
        logits = torch.from_dlpack(model(ids, X).wait()[0])
        torch.testing.assert_close(logits, module(ids, X, 1.0)["logits"])
    with pytest.raises(hlostream.Error, match="length"):
        model(torch.randint(10, (2, 17)), X).wait()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_other_floats(dtype):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(8, 3), nn.LayerNorm(3)).to(dtype)
    x = X.to(dtype)
    (found,) = compiled(module, x, varying={"input": {0: "batch"}})(x).wait()
    tolerance = 0.1 if dtype == torch.bfloat16 else 1e-12
    torch.testing.assert_close(torch.from_dlpack(found), module(x), atol=tolerance, rtol=0)


def test_wide_types_inside_a_module_stay_wide():
    def wide(x):
        return (x * 5000).long() * 1000003 % 50021, (x.double() * 1e6 + 0.25).sin()

    assert_agrees(compiled(wide, torch.zeros(2)), wide, torch.tensor([1.0, 3.0]), tolerance=1e-9)


def test_a_pending_negation_is_applied():
    negated = torch.tensor([1 + 2j, 3 - 4j]).conj().imag

    def shift(x):
        return x + negated, torch.complex(x, x).conj().imag

    assert_agrees(compiled(shift, negated), shift, torch.tensor([5.0, 7.0]))


def test_a_module_may_take_no_tensor():
    model = compiled(lambda count: torch.arange(count) * 2, 3)
    assert np.asarray(model().wait()[0]).tolist() == [0, 2, 4]


def test_a_module_is_exported_for_evaluation_and_keeps_its_modes():
    module = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(), nn.Dropout().eval())
    assert_agrees(compiled(module, X), module, X)
    assert [part.training for part in module.modules()] == [True, True, True, False]
    assert module[0].num_batches_tracked == 0


def branch(x):
    return torch.cond(x.sum() > 0, lambda x: x.cos().hardshrink(), lambda x: x * len(x.T), (x,))


def branch_on_size(x):
    return torch.cond(x.shape[0] > 3, torch.sin, torch.cos, (x,))


def loop(x):
    first = (torch.tensor(0), x.abs() + 1)
    return torch.while_loop(lambda _, x: x.sum() < 999, lambda n, x: (n + 1, x * 2), first)


def running_total(x):
    return scan(lambda total, row: (total + row, total * row), torch.ones(8), x)


def each_row(x):
    return map_rows(lambda row, last: row.flip(0) + last, x, x[-1] * 2)


@pytest.mark.parametrize("function", [branch, branch_on_size, loop, running_total, each_row])
def test_control_flow(function):
    model = compiled(function, X, varying={"x": {0: "rows"}})
    with torch.compiler.set_stance("force_eager"):
        for x in (-X, X[:1], X.repeat(2, 1)):
            assert_agrees(model, function, x)


def asserts_on_a_tensor(x):
    torch._assert_async(x.min() > 0, "x must be positive")
    return x.log()


def checks_a_number(x):
    count = x[0].long().item()
    torch._check(count * 2 > 1)
    return x * count


def fixes_a_number(x):
    count = x[0].long().item()
    torch._check(count == 1)
    return x * count


def asserts_without_a_message(x):
    torch._assert_async(x.min() > 0)
    return x.narrow(0, x[0].long().item(), 1)


@pytest.mark.parametrize(
    "function", [asserts_on_a_tensor, asserts_without_a_message, checks_a_number, fixes_a_number]
)
def test_assertions_on_data_fail_the_run(function):
    model = compiled(nn.Sequential(Apply(function)), torch.ones(2))
    assert_agrees(model, function, torch.tensor([1.5, 2.0]))
    with pytest.raises(hlostream.Error, match="(assertion|check).* failed"):
        model(torch.tensor([-3.0, 2.0])).wait()


def test_elements_may_be_changed_through_a_mask():
    def change(x):
        y = x.clone()
        y[y < 0] = -y[y < 0]
        y[x > 1] += 1
        return y

    model = compiled(change, X, varying={"x": {0: "rows"}})
    for x in (X[:1], X.flip(0)):
        assert_agrees(model, change, x)


def test_a_singular_matrix_fails_the_run():
    model = compiled(torch.linalg.inv, torch.eye(2))
    assert_agrees(model, torch.linalg.inv, X[:2, :2])
    with pytest.raises(hlostream.Error, match="inv failed: a matrix is singular"):
        model(torch.zeros(2, 2)).wait()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (torch.rand_like, r"no rule to export .*aten.rand_like.default \(in 0\)"),
        (lambda x: x[x > 0], r"the size of aten.index.Tensor \(in 0\) depends on data"),
        (lambda x: x if x.sum() > 0 else -x, "tracing Sequential with torch.export failed"),
    ],
)
def test_failures_name_the_op_or_the_step(function, message):
    with pytest.raises(hlostream.ExportError, match=message):
        hlostream.export(nn.Sequential(Apply(function)), X)
