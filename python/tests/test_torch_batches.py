"""Many PyTorch ops together, at other batch sizes than the one that was exported."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_support import Apply, assert_agrees, compiled

torch.manual_seed(0)
X = torch.randn(3, 4, 9, 8)
ACTIVATIONS = ["gelu", "silu", "elu", "leaky_relu", "hardswish", "softplus", "mish", "logsigmoid"]


def elementwise(x):
    whole = (x * 9).long()
    return [
        *(getattr(functional, name)(x) for name in ACTIVATIONS),
        *(x.erf(), x.abs().rsqrt(), x.clamp(min=0.1), x.round(), 2**x, x**3, 1 - x, x.sign()),
        *(whole // 4, whole % 4, whole / 4, whole.div(4, rounding_mode="trunc"), whole.fmod(4)),
        *(whole * 0.5, whole > 1.5, torch.where((x > 0) & ~(whole == 2), x, 0), x.add(x, alpha=2)),
        x.masked_fill(x < 0, -torch.inf),
        torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (4, 2))) ** 2),
    ]


def layout(x):
    order = x.argsort(-1)
    changed = x.clone()
    changed[:, 1:3] = 0
    changed[:, 0] += 1
    changed[changed > 1] = 5
    return [
        *(changed, x[:, -1, None, ::2], x[..., [2, 0]], x.flatten(1).T, x.flip(1), x.roll(2, 2)),
        *(*x.chunk(2, 1), *x.unbind(1), torch.stack([x, x], 1), x.repeat(2, 1, 1, 2), x.triu(1)),
        *(x.gather(-1, order), x.scatter(-1, order, x), x.scatter_add(-1, order // 2, x)),
        *(functional.pad(x, (1, 2, -1, 0), mode=mode) for mode in ("constant", "reflect")),
        *(functional.one_hot(order, 8), torch.arange(len(x[0])), torch.linspace(0, 1, 5)),
        *(x.new_ones(x.shape[0], 2), functional.pixel_shuffle(x, 2), x.diagonal(0, 2, 3)),
    ]


def reductions(x):
    return [
        *(x.sum(), x.mean((0, 2), keepdim=True), x.prod(-1), (x > 0).sum(1), x.max(), *x.min(1)),
        *(x.var(1), x.std(2, correction=0), x.norm(dim=1), x.logsumexp(1), x.log_softmax(1)),
        *(x.cumsum(2), x.argmax(1), *x.topk(3, 2), *x.topk(2, largest=False), (x > 1).any(1)),
        *(*x.sort(2, descending=True), (x > -1).all(-1), functional.normalize(x)),
    ]


def windows(x):
    return [
        functional.max_pool2d(x, 3, 2, 1),
        functional.max_pool2d(x, 2, ceil_mode=True),
        functional.max_pool1d(x[:, 0], 2, dilation=2),
        functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        functional.adaptive_avg_pool2d(x, (4, 3)),
        functional.unfold(x, 3),
        *(functional.interpolate(x, (12, 5), mode=m) for m in ("nearest", "bilinear", "bicubic")),
    ]


def attention(x):
    attend = functional.scaled_dot_product_attention
    return [
        attend(x, x, x, is_causal=True),
        attend(x, x[:, :2], x[:, 2:], x @ x.mT > 6, enable_gqa=True),
        attend(x, x, x, x @ x.mT, scale=0.1),
        torch.einsum("bhqf,bhkf->bqk", x, x),
    ]


MODULES = {
    **{f.__name__: Apply(f) for f in (elementwise, layout, reductions, windows, attention)},
    "convolutions": nn.Sequential(
        nn.Conv2d(4, 6, 3, 2, 1, groups=2),
        nn.BatchNorm2d(6),
        nn.ConvTranspose2d(6, 4, 3, 2, 1, output_padding=1, groups=2, dilation=2),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4, affine=True),
        nn.Flatten(2),
        nn.Conv1d(4, 2, 3, dilation=2),
        nn.Dropout(),
    ),
    "transformer": nn.Sequential(
        nn.Flatten(1, 2), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.RMSNorm(8)
    ),
}


@pytest.mark.parametrize("name", MODULES)
def test_ops_agree_at_another_batch_size(name):
    module = MODULES[name]
    argument = "x" if isinstance(module, Apply) else "input"
    model = compiled(module, X, varying={argument: {0: "batch"}})
    random = torch.Generator().manual_seed(1)
    for batch in (1, 5):
        assert_agrees(model, module, torch.randn(batch, *X.shape[1:], generator=random))
