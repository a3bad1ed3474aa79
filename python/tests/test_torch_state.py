"""What a PyTorch module writes comes back as results, or the module is refused."""

import copy
import dataclasses

import numpy as np
import pytest
import torch
from torch import nn
from torch_support import compiled

import hlostream

X = torch.tensor([1.0, 2.0])


class Stateful(nn.Module):
    """Holds a tensor in each way that there is, and leaves it to `step` to use them."""

    def __init__(self, step):
        super().__init__()
        self.step = step
        self.parameter = nn.Parameter(torch.ones(2))
        self.register_buffer("buffer", torch.ones(2))
        self.register_buffer("unsaved", torch.ones(2), persistent=False)
        self.plain = torch.ones(2)
        self.pair = (torch.ones(2), torch.ones(2))
        self.table = {"rows": [torch.ones(2)]}
        self.view = self.unsaved[:1]
        self.nothing = None
        self.calls = 0

    def forward(self, x):
        return self.step(self, x)


def in_place(self, x):
    self.parameter.mul_(x)
    self.buffer[0] += x[1]
    self.unsaved += x
    self.plain.add_(self.buffer)
    return self.parameter + self.unsaved + self.plain


def assigned(self, x):
    before = self.buffer
    self.buffer = self.plain + x
    self.plain = self.plain * 2
    self.pair = (self.pair[1] + x, self.pair[0])
    self.table["rows"][0] = self.table["rows"][0] - x
    return before + self.pair[0] * self.table["rows"][0]


def starts_otherwise(self, x):
    if self.nothing is None:
        self.buffer.copy_(x)
        self.nothing = "started"
    else:
        self.buffer += x
    return x * 2


def test_a_flag_that_changes_how_state_is_written_is_refused():
    module = Stateful(starts_otherwise)
    module.buffer.zero_()
    with pytest.raises(hlostream.ExportError, match="keeps state in nothing"):
        hlostream.export(module, X)


def test_tensors_in_a_dataclass_are_refused():
    batch = dataclasses.make_dataclass("Batch", ["x"])(X)
    with pytest.raises(hlostream.ExportError, match="'x' holds tensors in a dataclass"):
        hlostream.export(Stateful(lambda self, batch: batch.x + self.buffer), batch)


def through_data(self, x):
    self.parameter.data.add_(x)
    self.buffer.data += x
    before = self.unsaved.data
    self.unsaved.data = self.unsaved * 3
    return self.parameter + self.buffer + self.unsaved - before


@pytest.mark.parametrize(
    ("step", "keys"),
    [
        (in_place, {"parameter", "buffer", "unsaved", "plain"}),
        (assigned, {"buffer", "plain", "pair.0", "pair.1", "table.rows.0"}),
        (through_data, {"parameter", "buffer", "unsaved"}),
    ],
)
def test_writes_to_a_module_come_back(step, keys, tmp_path):
    module = nn.Sequential(Stateful(step))
    untouched = copy.deepcopy(module)
    hlostream.export(module, X).save(tmp_path)
    model = hlostream.Client().compile(tmp_path).wait()
    assert set(model.result_names[1:]) == {f"updated.weights.0.{key}" for key in keys}

    for _ in range(3):
        found = model(X).wait()[0]
        with torch.no_grad():
            expected = untouched(X)
            assert np.asarray(found).tolist() == expected.tolist() == module(X).tolist()


class Adds(nn.Module):
    def forward(self, total, state, x):
        total += x
        state["last"] = x * 3
        return total * 2


def test_writes_to_arguments_come_back():
    total, state = torch.ones(2), {"last": torch.zeros(2), "other": torch.zeros(2)}
    model = compiled(Adds(), total, state, X)
    assert model.result_names[1:] == ["updated.total", "updated.state.last"]
    assert total.tolist() == [1, 1] and state["last"].tolist() == [0, 0]
    run = model(total, state, X)
    assert [each.tolist() for each in run.wait()] == [[4, 6]]
    assert [each.tolist() for each in run.updates().values()] == [[2, 3], [3, 6]]


class Remembers(nn.Module):
    def forward(self, x, memory):
        return memory.setdefault("first", x) + x


def test_state_in_a_fixed_argument_is_refused():
    memory = {}
    with pytest.raises(hlostream.ExportError, match="memory.first"):
        hlostream.export(Remembers(), X, memory)
    assert not memory


def starts_empty(self, x):
    self.nothing = x if self.nothing is None else self.nothing + x
    return self.nothing


def counts(self, x):
    self.calls += 1
    return x * (self.calls > 100)


def grows(self, x):
    self.plain = torch.cat([self.plain, x])
    return self.plain.sum()


def appends(self, x):
    self.table["rows"].append(x)
    return sum(self.table["rows"])


def writes_under_a_view(self, x):
    self.unsaved += x
    return self.view * 2


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (starts_empty, "nothing"),
        (counts, "calls"),
        (grows, "plain"),
        (appends, "table.rows.1"),
        (writes_under_a_view, "view"),
    ],
)
def test_state_that_cannot_be_carried_is_refused(step, name):
    module = Stateful(step)
    with pytest.raises(hlostream.ExportError, match=name):
        hlostream.export(module, X, check=False)
    assert (module.nothing, module.calls, len(module.table["rows"])) == (None, 0, 1)
    assert module.plain.tolist() == module.unsaved.tolist() == [1, 1]


def test_caches_and_records_are_not_state():
    def step(self, x):
        if self.nothing is None:
            self.nothing = torch.arange(2.0)
        self.plain = x + 1
        return self.plain * self.nothing

    model = compiled(Stateful(step), X)
    assert [np.asarray(each).tolist() for each in model(X).wait()] == [[0, 3]]
