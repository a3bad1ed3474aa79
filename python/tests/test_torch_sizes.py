"""Sizes that vary in a PyTorch module: each gives PyTorch's answer, or is refused."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_support import assert_agrees, compiled

import hlostream

ROWS = {"x": {0: "n"}}


def numbers(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def pad_to_four(x):
    return (functional.pad(x, (0, -x.shape[0] % 4)) if x.shape[0] % 4 else x).mean()


@pytest.mark.parametrize(
    ("function", "example", "taken", "refused", "message"),
    [
        (pad_to_four, 8, 12, 7, r"n % 4\)? == 0: n is 7"),
        (pad_to_four, 7, 1, 8, r"n % 4\)? != 0: n is 8"),
        (lambda x: x.split(4)[-1].sum(), 8, 6, 10, "n is 10"),
        (lambda x: x.split(4)[-1].sum(), 8, 7, 3, "'n' = 3"),
        (lambda x: x * 2 if x.shape[0] != 5 else x, 3, 1, 5, "n != 5: n is 5"),
        (lambda x: x * 2 if x.shape[0] > 5 else x, 8, 6, 5, "'n'"),
        (lambda x: x * 2 if x.shape[0] > 1 else x, 3, 2, 1, "size of 1 for n"),
        (lambda x: x * (2 if x.shape[0] > 1 else 3), 3, 2, 1, "size of 1 for n"),
        (lambda x: x.clamp(max=99) if x.shape[0] == 1 else x + 0, 3, 2, 1, "size of 1 for n"),
        (lambda x: x.squeeze(0), 3, 2, 1, "size of 1 for n"),
        (lambda x: x[1], 3, 2, 1, "n is 1"),
    ],
)
def test_a_size_off_the_traced_path_is_refused(function, example, taken, refused, message):
    model = compiled(function, torch.zeros(example), varying=ROWS)
    assert_agrees(model, function, numbers(taken))
    with pytest.raises(hlostream.Error, match=message):
        model(numbers(refused)).wait()


@pytest.mark.parametrize(
    ("example", "taken", "refused"), [((3, 3), (1, 1), (4, 5)), ((4, 3), (2, 1), (3, 3))]
)
def test_sizes_may_be_compared_with_each_other(example, taken, refused):
    def compare(x):
        return x * 2 if x.shape[0] == x.shape[1] else x + 1

    model = compiled(compare, numbers(*example), varying={"x": {0: "height", 1: "width"}})
    assert_agrees(model, compare, numbers(*taken))
    with pytest.raises(hlostream.Error, match="height is . and width is ."):
        model(numbers(*refused)).wait()


def test_a_branch_that_only_a_size_of_one_reaches_is_guarded():
    def function(x):
        return x + 1 if x.shape[0] == 1 and x.shape[1] > 10 else x * 2

    model = compiled(function, torch.ones(3, 4), varying={"x": {0: "n", 1: "m"}})
    for shape in [(1, 10), (2, 11), (1, 1)]:
        assert_agrees(model, function, torch.rand(shape))
    with pytest.raises(hlostream.Error, match="size of 1 for n, .* m <= 10"):
        model(torch.rand(1, 11)).wait()


def test_the_count_of_a_top_k_may_vary_along_any_axis():
    def function(x):
        return list(x.topk(x.shape[0] - 1, 0))

    model = compiled(function, torch.rand(5, 3), varying={"x": {0: "n"}})
    assert_agrees(model, function, torch.rand(7, 3))


def test_arithmetic_on_sizes():
    def scale(x):
        n = x.shape[0]
        return x / n**0.5, x.new_ones(int(n * 1.5) if type(n) is int else torch.sym_int(n * 1.5))

    model = compiled(scale, numbers(4), varying=ROWS)
    for n in (3, 7):
        assert_agrees(model, scale, numbers(n))


def test_ordinary_layers_take_a_batch_of_one():
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Conv2d(2, 4, 3, 2, 1),
        nn.BatchNorm2d(4),
        nn.MaxPool2d(2),
        nn.Flatten(2),
        nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    )
    model = compiled(module, numbers(1, 2, 8, 8), varying={"input": {0: "batch"}})
    for batch in (1, 33):
        assert_agrees(model, module, numbers(batch, 2, 8, 8))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2, dropout=0.5),
        lambda: nn.GRU(3, 4, bidirectional=True),
        lambda: nn.RNN(3, 4, 2, nonlinearity="relu", bias=False),
    ],
)
def test_a_recurrent_layer_takes_any_length(make):
    torch.manual_seed(0)
    module = make()
    model = compiled(module, numbers(2, 3, 3), varying={"input": {0: "first", 1: "second"}})
    for shape in ((1, 1), (5, 4)):
        assert_agrees(model, module, numbers(*shape, 3))


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_resized_image_may_vary(mode):
    def resize(x):
        return functional.interpolate(x, scale_factor=(2, 1.5), mode=mode)

    model = compiled(resize, numbers(1, 1, 4, 4), varying={"x": {2: "height", 3: "width"}})
    assert_agrees(model, resize, numbers(1, 1, 5, 7))
