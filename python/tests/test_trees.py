"""Arguments and results in the function's own structure, and which value goes where."""

import dataclasses
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import pytest
from flax.training.train_state import TrainState

import hlostream
from hlostream import Client, Program

ONE = np.float32(1)


def compiled(client: Client, function: Any, *examples: Any, **options: Any) -> Any:
    return client.compile(hlostream.export(function, *examples, **options)).wait()


def test_a_dict_binds_by_its_keys(client: Client) -> None:
    model = compiled(
        client, lambda b, n: n * (b["price"] - b["cost"]), {"price": ONE, "cost": ONE}, 1
    )
    for arguments in [
        (OrderedDict(price=10, cost=1), 2),
        ({"price": 10, "cost": 1}, 2),
        (1, 10, 2),
    ]:
        assert float(model(*arguments).wait()[0]) == 18
    for wrong in [{"Price": 10, "cost": 1}, {"cost": 1, "tax": 1}, {"cost": 1, "price": 1, "z": 1}]:
        with pytest.raises(hlostream.Error, match="found the key"):
            model(wrong, 2)

    flat = compiled(client, lambda price, cost: price - cost, ONE, ONE)
    assert float(flat({"cost": 1, "price": 10}).wait()[0]) == 9


def test_keys_need_not_be_names(client: Client) -> None:
    def f(p: Any, q: Any) -> Any:
        return p["a[0]"] + 10 * p["m/~/l"] + 100 * q[1] + 1000 * q[5]

    p, q = {"a[0]": 1, "m/~/l": 2}, {5: 4, 1: 3}
    assert int(compiled(client, f, p, q)(p, q).wait()[0]) == 4321
    assert int(compiled(client, f, p, q, weights="p")(q).wait()[0]) == 4321


def test_a_program_without_names_takes_trees_in_jaxs_order(client: Client) -> None:
    text = jax.jit(lambda b: b["price"] - b["cost"]).lower({"price": ONE, "cost": ONE}).as_text()
    model = client.compile(Program.from_bytes(text)).wait()
    assert float(model({"price": 10, "cost": 1}).wait()[0]) == 9


def test_a_list_is_a_tree_or_an_array_as_it_was_exported(client: Client) -> None:
    model = compiled(client, lambda pair, x: (pair[0] - pair[1]) * x, [1.0, 2.0], np.ones(2))
    assert model([5, 3], [1, 2]).wait()[0].tolist() == [2, 4]
    endless: list[Any] = []
    endless.append(endless)
    with pytest.raises(ValueError, match="contains itself"):
        model(endless)


def test_a_train_state_and_a_key_go_round(client: Client, tmp_path: Path) -> None:
    def step(state: Any, key: Any) -> Any:
        key, noise = jax.random.split(key)
        gradients = jax.tree.map(lambda w: w + jax.random.normal(noise, w.shape), state.params)
        return state.apply_gradients(grads=gradients), key

    state = TrainState.create(apply_fn=print, params={"w": np.ones(3)}, tx=optax.adam(0.1))
    start = state, jax.random.key(0)
    expected = step(*step(*start))[0]
    program = hlostream.export(step, *start)
    program.save(tmp_path)
    for source in (tmp_path, program):
        model = client.compile(source).wait().structured()
        found, _ = model(*model(*start).outputs()).wait()
        assert int(found.step) == 2
        np.testing.assert_allclose(found.params["w"], expected.params["w"], rtol=1e-5)
    assert isinstance(found, TrainState)


@dataclasses.dataclass(frozen=True)
class Body:
    speed: Any
    position: Any
    name: str = "ball"


class Forces(NamedTuple):
    push: Any
    shape: Any


def test_plain_dataclasses_and_functions_among_arrays(client: Client) -> None:
    def move(body: Body, forces: Forces) -> Body:
        return Body(body.speed + forces.shape(forces.push), body.position + body.speed)

    model = compiled(client, move, Body(ONE, ONE), Forces(ONE, abs))
    assert [each.name for each in model.parameters] == [
        "body.speed",
        "body.position",
        "forces.push",
    ]
    moved = model.structured()(Body(2, 10), Forces(-3, abs)).wait()
    assert (type(moved), float(moved.speed), float(moved.position)) == (Body, 5, 12)


def test_weights_fill_their_own_argument_alone(client: Client, tmp_path: Path) -> None:
    def f(params: Any, momentum: Any, bias: Any) -> Any:
        return params["bias"] + 10 * momentum["bias"] + 100 * bias

    program = hlostream.export(f, {"bias": ONE}, {"bias": ONE}, ONE, weights="params")
    program.save(tmp_path)
    for source in (program, tmp_path):
        assert float(client.compile(source).wait()({"bias": 2}, 3).wait()[0]) == 321

    unbound = client.compile(tmp_path / "model.jaxexport").wait()
    weights = tmp_path / "model.safetensors"
    with pytest.raises(hlostream.Error, match=r"params\['bias'\].*momentum\['bias'\]"):
        unbound.load(weights).wait()
    both = unbound.load(weights, under="params").wait().load(weights, under="momentum").wait()
    assert float(both(3).wait()[0]) == 311

    hlostream.export(lambda w, p: w - p["w"], ONE, {"w": ONE}, weights="w").save(tmp_path)
    assert float(client.compile(tmp_path).wait()({"w": 5}).wait()[0]) == -4


def test_saving_leaves_no_earlier_programs_weights(client: Client, tmp_path: Path) -> None:
    weighted = hlostream.export(lambda p: p["w"], {"w": ONE}, weights="p")
    bare = hlostream.export(lambda w: w, ONE)
    weighted.save(tmp_path)
    bare.save(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["model.jaxexport"]

    # Weights that the folder does not account for are neither removed nor left to bind by accident.
    weighted.save(tmp_path)
    (tmp_path / "hlostream.json").unlink()
    with pytest.raises(FileExistsError, match="model.safetensors"):
        bare.save(tmp_path)
    (tmp_path / "model.jaxexport").unlink()
    for _ in range(2):
        bare.save(tmp_path)
        assert float(client.compile(tmp_path).wait()().wait()[0]) == 1
