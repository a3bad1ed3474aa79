"""Donating buffers, quantising weights and keeping shards."""

from typing import Any

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import hlostream
from hlostream import Client


@pytest.mark.parametrize("length", [4, 1 << 18])
def test_a_donated_buffer_is_deleted_and_its_memory_reused(client: Client, length: int) -> None:
    zeros = np.zeros(length, np.float32)
    program = hlostream.export(lambda s, x: {"n": s["n"] + x}, {"n": zeros}, 1.0, donate=["s"])
    model = client.compile(program).wait().with_options(donate=["s"]).structured()
    first = {"n": client.upload(zeros).wait()}
    with pytest.raises(hlostream.Error, match="expected"):
        model(first, [1, 2])

    assert model(model(first, 1).wait(), 2).wait()["n"].tolist()[-1] == 3
    assert client.statistics()["donations"] == 2
    with pytest.raises(hlostream.Error, match="deleted"):
        first["n"].tolist()
    with pytest.raises(ValueError, match="no argument called `t`"):
        model.with_options(donate=["t"])


def test_weights_are_quantised_on_request(client: Client) -> None:
    w, x = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(np.float32)
    program = hlostream.export(lambda w, x: x @ w, w, x[:1], weights="w")

    def error(quantise: Any) -> float:
        (y,) = client.compile(program, quantise=quantise).wait()(x[:1]).wait()
        return float(np.abs(np.asarray(y) - x[:1] @ w).max())

    assert error(None) < 1e-4 < error("int8") < 0.3 < error("int4") < 4
    with pytest.raises(hlostream.Error, match="quantise"):
        error("int3")


def test_shards_stay_on_their_devices(client: Client) -> None:
    mesh = AbstractMesh((2,), ("data",), axis_types=(AxisType.Auto,))
    double = jax.shard_map(lambda x: 2 * x, mesh=mesh, in_specs=P("data"), out_specs=P("data"))
    example = jax.ShapeDtypeStruct((4,), np.float32, sharding=NamedSharding(mesh, P("data")))
    program = hlostream.export(double, example, check=False)
    model = client.compile(program, keep_shards=True).wait().sharded()
    (shards,) = model(*model([1, 2, 3, 4]).wait()).wait()
    assert [(shard.device, shard.tolist()) for shard in shards] == [(0, [4, 8]), (1, [12, 16])]
    assert model.assemble(0, shards).wait().tolist() == [4, 8, 12, 16]
