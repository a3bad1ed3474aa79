"""PyTorch's ops against PyTorch. An export takes a second, so each holds many ops."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
import torch

import hlostream
from hlostream.export import _aten

F = torch.nn.functional
linalg = torch.linalg
NAN, INF = float("nan"), float("inf")


class Cases(torch.nn.Module):
    """Its results are those of `function`, which gives a tensor or a tuple of them by name."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def named(self, tensors):
        for name, value in self.function(*tensors).items():
            for at, tensor in enumerate(torch.utils._pytree.tree_leaves(value)):
                yield f"{name}[{at}]", tensor

    def forward(self, tensors):
        return [tensor for _, tensor in self.named(tensors)]


def export(function, *examples, **options):
    return hlostream.export(Cases(function), list(examples), check=False, **options)


def assert_same(model, function, *tensors, rtol=1e-4, atol=1e-5):
    faults = []
    found = model(*tensors).wait()
    for (name, tensor), buffer in zip(Cases(function).named(tensors), found, strict=True):
        array = np.asarray(buffer)
        expected = tensor.to(torch.complex128).resolve_conj().numpy()
        is_alike = (f"torch.{array.dtype}", array.shape) == (str(tensor.dtype), tensor.shape)
        limits = (rtol, atol) if tensor.is_floating_point() or tensor.is_complex() else (0, 0)
        if not is_alike or not np.allclose(array.astype(complex), expected, *limits, True):
            faults.append(f"{name} is {array!r}, and not {tensor!r}")
    assert not faults, "\n".join(faults)


def check(client, function, *tensors, **tolerances):
    program = export(function, *tensors)
    assert_same(client.compile(program).wait(), function, *tensors, **tolerances)


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_are_computed_in_32(client, dtype):
    def cases(x, zeros, keys):
        return {
            "norm": x.norm(),
            "wide norm": linalg.vector_norm(x, dtype=torch.float32),
            "small norm": (x * 1e-6).norm() * 1000,
            "normalize": F.normalize(x, dim=-1),
            "cosine": F.cosine_similarity(x, x),
            "std": torch.std_mean(x * 4),
            "layer_norm": F.layer_norm(x * 100, [3]),
            "rms_norm": F.rms_norm(x, [3]),
            "group_norm": F.group_norm(x[None] * 100, 1),
            "softmax": zeros.softmax(0)[:2] * 1000,
            "mean": (zeros + 2).mean(),
            "numbers": (x / 1e5, x * 1e-3 * 0 * 1e5, torch.add(x * 0, x / 1024, alpha=1e4)),
            "sums": (-x * 100 + 70000, x + 0.13),
            "comparison": (x / 1000 == 0.3, x < 1e9),
            "attention": F.scaled_dot_product_attention(keys, keys, keys),
            "addmm": torch.addmm(x[:, :1], x, x.T, alpha=1e-3),
            "pool": F.adaptive_avg_pool1d(x * 150, 2),
        }

    x = torch.tensor([[300.0, 400, 0]], dtype=dtype)
    keys = torch.full((1, 1, 2, 64), 40.0, dtype=dtype)
    check(client, cases, x, torch.zeros(70000, dtype=dtype), keys, rtol=2e-2, atol=0)


def test_integers(client):
    def cases(n, small):
        return {
            "constants": (n.clamp(max=2**31), n % 2**32, n * 1000003 % 50021, n + 2**40 > 2**33),
            "shifts": (n >> 1, n << 40, 1 << n.abs() % 60, small >> 1),
            "powers": (n**3, 3 ** (n.abs() % 70), n ** -(n.abs() % 4), n**17),
            "division": (n // 3, n // -3, n.fmod(4), n.div(4, rounding_mode="trunc"), n / 4),
            "gcd": (n.gcd(n.flip(0)), n.lcm(n.flip(0))),
            "promotion": (small > 2.5, small + 200, small * 0.5, small == n),
            "conversion": ((n * 0.5).to(torch.uint8), n.to(torch.int8), n.bool().sum()),
            "bits": n.view(torch.int32),
            "pool": F.avg_pool2d(n.view(1, 2, 3), 2, 1),
        }

    small = torch.tensor([1, 2, 3, 100, 200, 0], dtype=torch.uint8)
    check(client, cases, torch.tensor([5000, -7, 65, 1, -1, 2]), small)


def test_elements_that_are_not_finite(client):
    def cases(x, zero):
        y = torch.cat([x, zero / zero])
        return {
            "sign": y.sign(),
            "top": (y.topk(2), y.topk(2, largest=False), y.sort(descending=True)),
            "extremes": (y.max(0), y.cummax(0), y.cummin(0), y.fmax(-y.flip(0))),
            "medians": (y.median(0), y.nanmedian(0), y.nanmedian(), y.kthvalue(7)),
            "average pool": F.adaptive_avg_pool1d(y[None], 3),
            "max pools": (
                F.adaptive_max_pool1d(y[None], 3, True),
                F.max_pool1d(y[None], 2, 1, return_indices=True),
            ),
            "search": torch.searchsorted(x.sort().values, y),
            "division": (x // zero, x**0.5),
        }

    check(client, cases, torch.tensor([1.0, 2, -INF, 3, INF, 0]), torch.zeros(1))


def assigned(x, where, values):
    y = x.clone()
    y[where] = values
    return y


def test_indexing(client):
    def cases(x, ids, mask):
        rows = ids[:, None].expand(4, 3)
        offsets = torch.tensor([0, 1, 1])
        reductions = ("sum", "prod", "mean", "amax", "amin")
        return {
            "from the end": (x[ids - 4], x.take(ids - 4), x.index_fill(0, ids - 4, 7)),
            "scatter_reduce": tuple(
                x.scatter_reduce(0, rows, x * 2, name, include_self=keeps)
                for name in reductions
                for keeps in (False, True)
            ),
            "index_reduce": tuple(x.index_reduce(0, ids, x, name) for name in reductions[1:]),
            "index_add": x.index_add(0, ids, x, alpha=3),
            "put": x.put(ids, x[:, 0], accumulate=True),
            "bags": tuple(
                F.embedding_bag(ids, x, offsets, mode=mode, padding_idx=padding)
                for mode in ("sum", "mean", "max")
                for padding in (None, 2)
            ),
            "masks": (
                assigned(x, (slice(None), mask), 0),
                assigned(x.T, mask, x[:, 0]),
                assigned(x, (slice(None), mask), x[:, :2] * 5),
                assigned(x, x > 0, x.sum()),
                x.masked_scatter(mask, x * 3),
            ),
            "windows": (
                x.unfold(0, 2, 2),
                x.as_strided((3, 2), (2, 3), 1),
                x.T.as_strided([4], [2]),
            ),
            "diagonal": x.diagonal_scatter(x[0], -1),
            "mode": ids.mode(),
            "one_hot": F.one_hot(ids, 4),
            "loss": F.cross_entropy(x.T, ids[:3], x[:, 0].abs(), ignore_index=0),
            "buckets": torch.bucketize(x, torch.tensor([-1.0, 0, 1]), right=True),
            "counts": (x.histc(3), *x.histogram(3, density=True)),
            "segments": torch.segment_reduce(x, "max", lengths=torch.tensor([1, 3])),
            "empty": F.group_norm(x[:0, :2, None], 2),
        }

    check(
        client, cases, random(4, 3), torch.tensor([2, 0, 2, 3]), torch.tensor([True, False, True])
    )


def test_assignments_of_selected_elements_lose_their_sizes():
    def cases(x, mask):
        y = x.clone()
        y[y < 0] = -y[y < 0]
        y[:, mask] += x[:, mask].sin() * 2
        z = x.T.clone()
        z[mask] *= x[:, 0]
        return {"results": (y, z)}

    tensors = [random(4, 3), torch.tensor([True, False, True])]
    program = torch.export.export(Cases(cases), (tensors,))
    module = program.run_decompositions(_aten.decompositions()).graph_module
    _aten.select_by_masks(module.graph)
    assert "aten.index" not in module.recompile().src
    torch.testing.assert_close(module(*tensors), cases(*tensors)["results"])


def resizes(x):
    modes = ("bilinear", "bicubic")
    return {
        "nearest": tuple(
            F.interpolate(x, scale_factor=factors, mode=mode)
            for mode in ("nearest", "nearest-exact")
            for factors in (2, (1.1, 1.5), (2.1, 0.5), (1.1, 30))
        ),
        "scaled": tuple(
            F.interpolate(x, scale_factor=factors, mode=mode, antialias=smooths)
            for mode in modes
            for factors, smooths in ((2, False), ((1.1, 0.7), False), ((1.1, 0.5), True))
        ),
        "sized": tuple(
            F.interpolate(x, (3, x.shape[3] + 2), mode=mode, align_corners=True, antialias=smooths)
            for mode in modes
            for smooths in (False, True)
        ),
        "pooled": (F.adaptive_avg_pool2d(x, (3, 2)), *F.adaptive_max_pool2d(x, (2, 3), True)),
        "windows": (x.unfold(2, 3, 2), x.cummax(2).indices, x.median(3).values),
    }


def test_images(client):
    def cases(x, grid):
        pooled, places = F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)
        zeros = torch.zeros(2, dtype=torch.int32)
        pixels = (x * 50 + 128).clamp(0, 255).byte()
        return resizes(x) | {
            "bytes": tuple(
                F.interpolate(pixels, (4, 9), mode="bilinear", antialias=smooths)
                for smooths in (False, True)
            ),
            "places": (pooled, places, F.max_unpool2d(pooled, places, 3, 2, 1, x.shape)),
            "grid": tuple(
                F.grid_sample(x, grid[:, 0, ..., :2], mode, padding, align_corners=False)
                for mode, padding in (("bicubic", "reflection"), ("nearest", "border"))
            ),
            "quantised": (
                torch.fake_quantize_per_tensor_affine(x, 0.1, 1, -8, 7),
                torch.fake_quantize_per_tensor_affine(x, x.max() / 8, torch.tensor(1).int(), -8, 7),
                torch.fake_quantize_per_channel_affine(x, x.amax((0, 2, 3)), zeros, 1, -8, 7),
            ),
            "volume": F.grid_sample(x[None], grid, align_corners=True),
        }

    check(client, cases, random(1, 2, 5, 7), random(1, 2, 2, 3, 3))


def test_images_whose_size_varies(client):
    def cases(x):
        return {
            "nearest": F.interpolate(x, scale_factor=(1.1, 1.5)),
            "cubic": F.interpolate(x, (3, x.shape[3] + 2), mode="bicubic", align_corners=True),
            "smooth": F.interpolate(x, scale_factor=0.5, mode="bilinear", antialias=True),
            "pooled": (F.adaptive_avg_pool2d(x, (3, 2)), F.adaptive_max_pool2d(x, (2, 3), True)),
            "windows": (x.unfold(2, 3, 2), x.cummax(2), x.median(3)),
            "max pool": F.max_pool2d(x.where(x > 0, x * 2), 3, 2, ceil_mode=True),
        }

    varying = {"tensors": {2: "height", 3: "width"}}
    model = client.compile(export(cases, random(1, 2, 11, 7), varying=varying)).wait()
    assert_same(model, cases, random(1, 2, 6, 9))


def test_linear_algebra(client):
    def cases(a, b):
        positive = a @ a.mT + torch.eye(3)
        u, s, vh = linalg.svd(b, full_matrices=False)
        values, vectors = linalg.eigh(positive)
        factors, pivots = linalg.lu_factor(a)
        return {
            "cholesky": (linalg.cholesky(positive, upper=True), b.cholesky_solve(positive.tril())),
            "info": (linalg.cholesky_ex(positive * torch.tensor([1, -1, 1])).info,),
            "solves": (linalg.solve(a, b), linalg.solve(a, b.mT, left=False), linalg.inv(a)),
            "lu": (*linalg.lu(b), pivots, linalg.lu_solve(factors, pivots, b, adjoint=True)),
            "determinants": (linalg.det(a), *linalg.slogdet(a), linalg.det(a * 0)),
            "qr": (*linalg.qr(b), *torch.geqrf(b)),
            "svd": (s, u * s[..., None, :] @ vh, linalg.pinv(b), linalg.matrix_rank(b)),
            "eigh": (values, vectors * vectors[..., :1, :].sign()),
            "eig": linalg.eigvals(a).abs().amax(-1),
            "exp": linalg.matrix_exp(a * 2),
            "distances": (torch.cdist(a, a * 2, 3), torch.pdist(a[0])),
        }

    check(client, cases, random(2, 3, 3), random(2, 3, 2), rtol=1e-3, atol=1e-4)


def test_transforms_and_special_functions(client):
    special = torch.special
    names = (
        "airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 digamma erfcx i0 i1 i1e log_ndtr "
        "modified_bessel_k0 scaled_modified_bessel_k1 spherical_bessel_j0"
    )

    def cases(x):
        square = x.view(3, 4)
        return {name: getattr(special, name)(x) for name in names.split()} | {
            "windows": (torch.hamming_window(12) * x, torch.fft.fftfreq(5, 0.1)),
            "polygamma": special.polygamma(2, x),
            "polynomials": (
                special.chebyshev_polynomial_u(x, x),
                special.laguerre_polynomial_l(x, 4),
            ),
            "fft": (
                torch.fft.rfft2(square, norm="ortho"),
                torch.fft.irfft(torch.polar(x.abs(), x), 9),
                torch.fft.ifft(square, 5, 0).conj().imag,
                torch.fft.hfft(square),
            ),
        }

    x = torch.tensor([-8.5, -3.9, -1.2, -0.3, 0, 1e-3, 0.7, 1.5, 3.9, 4.1, 8, 30])
    check(client, cases, x)


def test_a_run_fails_where_pytorch_raises(client):
    x = random(3, 3)
    # Each takes a vector of one integer. It accepts 1, and raises for the number beside it.
    failing = {
        "embedding: index 3 is out of range for size 3": (3, lambda i: F.embedding(i, x)),
        "embedding: index -1 ": (-1, lambda i: F.embedding(i, x)),
        "embedding: index 4294967296 ": (2**32, lambda i: F.embedding(i, x)),
        "embedding_bag: index 3 ": (3, lambda i: F.embedding_bag(i[None], x)),
        "index: index -4 ": (-4, lambda i: x[:, i]),
        "index_select: index -1 ": (-1, lambda i: x.index_select(0, i)),
        "gather: index 3 ": (3, lambda i: x.gather(1, i[None])),
        "take: index 9 is out of range for size 9": (9, lambda i: x.take(i)),
        "index_put: index 3 ": (3, lambda i: x.index_put((i,), x[0])),
        "index_add: index -1 ": (-1, lambda i: x.index_add(0, i, x[:1])),
        "scatter: index 3 ": (3, lambda i: x.scatter(0, i[None], 1.0)),
        "scatter_reduce: index 3 ": (3, lambda i: x.scatter_reduce(0, i[None], x, "amax")),
        "nll_loss: index 3 ": (3, lambda i: F.cross_entropy(x[:1], i)),
        "one_hot: index 3 ": (3, lambda i: F.one_hot(i, 3)),
        "div: integer division by zero": (0, lambda i: 7 // i),
        "remainder: integer division by zero": (0, lambda i: 7 % i),
        "selects 3 elements": (0, lambda i: assigned(x[0], torch.arange(3) >= i, x[1, :2])),
        "binary_cross_entropy": (2, lambda i: F.binary_cross_entropy(i * 0.9, i * 0.0)),
        "linalg.cholesky": (-1, lambda i: linalg.cholesky(torch.eye(2) * i)),
        "linalg.inv": (0, lambda i: linalg.inv(torch.eye(2) * i)),
        "linalg.svd": (0, lambda i: linalg.svdvals(x * i / i)),
    }

    def cases(numbers):
        return {name: case(numbers[at]) for at, (name, (_, case)) in enumerate(failing.items())}

    good = torch.ones(len(failing), 1, dtype=torch.int64)
    model = client.compile(export(cases, good)).wait()
    assert_same(model, cases, good)
    for at, (message, (number, _)) in enumerate(failing.items()):
        bad = assigned(good, at, number)
        with pytest.raises((IndexError, RuntimeError)):
            cases(bad)
        with pytest.raises(hlostream.Error, match=message):
            model(bad).wait()


def test_known_indices_are_not_checked_and_floats_keep_their_width(tmp_path):
    def cases(x):
        places = torch.arange(3)[None] + 1
        return {
            "resize": F.interpolate(x, scale_factor=1.5, mode="bicubic", antialias=True),
            "range": F.embedding(places, x[0, 0]),
            "constant": x[..., torch.tensor([0, 2])],
            "division": places // 2,
            "others": (x.var(), x.norm(), F.gelu(x), x > 0.5, torch.empty(2).fill_(1) / 3),
        }

    export(cases, random(1, 1, 5, 7)).save(tmp_path)
    (file,) = tmp_path.glob("*.jaxexport")
    text = jax.export.deserialize(bytearray(file.read_bytes())).mlir_module()
    assert "gather" in text
    assert "hlostream.require" not in text
    assert "xf64>" not in text


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x @ linalg.eigh(x).eigenvectors, "signs of eigenvectors"),
        (lambda x: x[1].as_strided([4], [1], 0), "outside its tensor"),
        (torch.rand_like, "rand_like"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(hlostream.ExportError, match=message):
        export(lambda x: {"result": function(x)}, random(3, 3))


def test_the_list_of_refused_ops_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/list_pytorch_ops.py"))
    written = script["PAGE"].read_text()
    if script["VERSION"] not in written:
        pytest.skip(f"the page is not for {script['VERSION']}")
    assert written == script["page"](), "run scripts/list_pytorch_ops.py"
