"""Programs that update their arguments, against the frameworks that they came from."""

from collections import namedtuple
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx, struct
from flax.training.train_state import TrainState

import hlostream
from hlostream import Client, ExportError

X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
Y = X.sum(1, keepdims=True)


class Total(nnx.Module):
    def __init__(self) -> None:
        self.total = nnx.Variable(jnp.zeros(()))
        self.scale = nnx.Param(jnp.ones(()))

    def __call__(self, x: Any) -> Any:
        hlostream.require(x.sum() >= 0, "{} is negative", x.sum())
        self.total[...] += self.scale * x.sum()
        return 2 * self.total[...]

    def reset(self, to: Any) -> None:
        self.total[...] = to


def only(run: Any) -> float:
    (result,) = run.wait()
    return float(result)


def test_a_module_carries_its_state_from_call_to_call(client: Client, tmp_path: Path) -> None:
    ones = np.ones(2, np.float32)
    hlostream.export(Total(), ones, varying={"x": {0: "n"}}).save(tmp_path)
    model = client.compile(tmp_path).wait()
    assert model.result_names == ["result", "updated.weights.total"]
    for length in (1, 2, 3):
        model(np.ones(length))
    with pytest.raises(hlostream.Error, match="-2.* is negative"):
        model(-ones).wait()
    run = model.with_options(priority="high")(ones)
    assert only(run) == 16

    updates = run.updates()
    assert only(model(ones, weights={"total": 100})) == 204
    assert only(model(ones)) == 20
    assert only(model(ones, **updates)) == 20
    np.savez(tmp_path / "state.npz", **updates)
    for other in (model.bind(**updates), model.load(tmp_path / "state.npz").wait()):
        assert [only(other(ones)), only(other(ones))] == [20, 24]
    assert only(model(ones)) == 24


def test_a_method_of_a_module_updates_it(client: Client) -> None:
    model = client.compile(hlostream.export(Total().reset, np.float32(1))).wait()
    assert model.result_names == ["updated.weights.total"]
    run = model(7)
    assert run.wait() == []
    assert float(run.updates()["updated.weights.total"]) == 7


def test_dropout_draws_the_masks_that_flax_does(client: Client) -> None:
    dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(0))
    model = client.compile(hlostream.export(dropout, X)).wait()
    for _ in range(3):
        np.testing.assert_array_equal(model(X).wait()[0], dropout(X))


def learner() -> tuple[Any, Any]:
    rngs = nnx.Rngs(0)
    network = nnx.Sequential(
        nnx.Linear(3, 4, rngs=rngs),
        nnx.BatchNorm(4, rngs=rngs),
        nnx.Dropout(0.1, rngs=rngs),
        nnx.Linear(4, 1, rngs=rngs),
    )
    return network, nnx.Optimizer(network, optax.sgd(0.05, momentum=0.9), wrt=nnx.Param)


def train(network: Any, optimizer: Any, x: Any, y: Any) -> Any:
    loss, gradients = nnx.value_and_grad(lambda n: ((n(x) - y) ** 2).mean())(network)
    optimizer.update(network, gradients)
    return loss


def test_a_training_step_learns_as_it_does_in_flax(client: Client) -> None:
    jitted = nnx.jit(train)
    trained = learner()
    expected = [float(jitted(*trained, X, Y)) for _ in range(3)]
    network, optimizer = learner()
    step = client.compile(hlostream.export(train, network, optimizer, X, Y)).wait()

    bound = step.bind(network=network, optimizer=optimizer)
    np.testing.assert_allclose([only(bound(X, Y)) for _ in range(3)], expected, rtol=1e-5)
    assert optimizer.step[...] == 0
    runs = [step(network, optimizer, X, Y) for _ in range(3)]
    np.testing.assert_allclose(list(map(only, runs)), expected, rtol=1e-5)
    assert optimizer.step[...] == 3
    np.testing.assert_allclose(network(X), trained[0](X), rtol=1e-4, atol=1e-5)

    program = hlostream.export(jitted, *learner(), X, Y, weights="network")
    step, optimizer = client.compile(program).wait().structured(), learner()[1]
    losses = [float(step(optimizer, X, Y).wait()) for _ in range(3)]
    np.testing.assert_allclose(losses, expected, rtol=1e-5)


def test_a_call_in_another_mode_is_refused(client: Client, tmp_path: Path) -> None:
    network, _ = learner()
    hlostream.export(lambda network, x: network(x), network, X).save(tmp_path)
    model = client.compile(tmp_path).wait()
    model(network, X).wait()
    network.eval()
    with pytest.raises(ValueError, match=r"network.layers.1.use_running_average is True"):
        model(network, X)


def test_a_call_with_another_static_field_is_refused(client: Client) -> None:
    @struct.dataclass
    class Power:
        base: Any
        exponent: int = struct.field(pytree_node=False)

    def f(powers: Any) -> Any:
        return powers[0].base ** powers[0].exponent

    model = client.compile(hlostream.export(f, [Power(2.0, 3)])).wait()
    assert only(model([Power(3.0, 3)])) == 27
    with pytest.raises(ValueError, match="powers.0.exponent is 4, .* exported for 3"):
        model([Power(3.0, 4)])


def test_a_call_with_another_optimiser_or_function_is_refused(client: Client) -> None:
    def state(rate: float) -> Any:
        return TrainState.create(apply_fn=jnp.tanh, params={"w": jnp.ones(())}, tx=optax.sgd(rate))

    def step(state: Any, scale: Any) -> Any:
        return scale(state.apply_gradients(grads=state.params).params["w"])

    model = client.compile(hlostream.export(step, state(0.5), jnp.negative)).wait()
    assert only(model(state(0.5))) == -0.5
    with pytest.raises(ValueError, match=r"state.tx is .*-0.25.* exported for .*-0.5"):
        model(state(0.25))
    with pytest.raises(ValueError, match="state.apply_fn is exp, .* exported for tanh"):
        model(state(0.5).replace(apply_fn=jnp.exp))
    with pytest.raises(TypeError, match="a function is fixed"):
        model(state(0.5), scale=jnp.exp)


def test_a_flag_among_arrays_is_fixed(client: Client) -> None:
    Signed = namedtuple("Signed", ["size", "is_negative"])

    def f(number: Any) -> Any:
        return -number.size if number.is_negative else number.size

    model = client.compile(hlostream.export(f, Signed(np.float32(1), True))).wait()
    assert only(model(Signed(3, True))) == -3
    with pytest.raises(ValueError, match="number.is_negative is False"):
        model(Signed(3, False))


def test_variables_must_be_shared_as_they_were_exported(client: Client) -> None:
    def f(first: Any, second: Any) -> Any:
        first.total[...] += 1
        return second.total[...]

    one = Total()
    apart = client.compile(hlostream.export(f, Total(), Total())).wait()
    with pytest.raises(ValueError, match="are one variable"):
        apart(one, one)
    together = client.compile(hlostream.export(f, one, one)).wait()
    with pytest.raises(ValueError, match="exported as a shared variable"):
        together(Total(), Total())
    assert only(together(one, one)) == 1


def test_updates_that_nothing_waits_for_keep_their_order(client: Client) -> None:
    ones = np.ones(1, np.float32)
    parent = nnx.Sequential(Total())
    child = parent.layers[0]
    whole, part = (
        client.compile(hlostream.export(lambda module, x: module(x), module, ones)).wait()
        for module in (parent, child)
    )
    whole(parent, ones)
    assert only(part(child, ones)) == 4
    part(child, ones)
    child.total[...] = 100
    assert only(part(child, ones)) == 202


def test_shared_variables_and_refs_are_updated(client: Client) -> None:
    def f(first: Any, second: Any, count: Any) -> Any:
        first.total[...] += 1
        count[...] += 10
        return second.total[...]

    first, second, count = Total(), Total(), jax.new_ref(jnp.int32(0))
    second.total = first.total
    model = client.compile(hlostream.export(f, first, second, count)).wait()
    assert [only(model(first, second, count)) for _ in range(2)] == [1, 2]
    assert (second.total[...], count[...]) == (2, 20)
    with pytest.raises(TypeError, match="the Dropout is not like"):
        model(nnx.Dropout(0.5, rngs=nnx.Rngs(0)), second, count)
    with pytest.raises(ExportError, match="closes over a ref"):
        hlostream.export(lambda module: f(module, module, count), first)


class Normalised(linen.Module):
    @linen.compact
    def __call__(self, x: Any) -> Any:
        x = linen.BatchNorm(use_running_average=False, momentum=0.5)(x)
        return linen.Dropout(0.5, deterministic=False)(x)


def test_the_mutable_collections_of_a_linen_module_are_state(client: Client) -> None:
    module = Normalised()
    variables = module.init(jax.random.key(0), X)
    options = {"mutable": ["batch_stats"], "rngs": {"dropout": jax.random.key(0)}}
    model = client.compile(hlostream.export(module, variables, X, kwargs=options)).wait()
    for seed in range(2):
        rngs = {"dropout": jax.random.key(seed)}
        y, changed = module.apply(variables, X, mutable=["batch_stats"], rngs=rngs)
        variables = {**variables, **changed}
        run = model(X, rngs=rngs)
        outputs = [*run.wait(), *run.updates().values()]
        for found, expected in zip(outputs, jax.tree.leaves((y, changed)), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def count_in_python(module: Any) -> None:
    module.calls += 1


def add_variable(module: Any) -> None:
    module.extra = nnx.Variable(jnp.ones(()))


def grow(module: Any) -> None:
    module.total.set_value(jnp.ones(2))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (count_in_python, "changes calls of `module`"),
        (add_variable, "adds the variable extra"),
        (grow, r"updated from float32\[\] to float32\[2\]"),
    ],
)
def test_a_change_that_cannot_be_carried_is_refused(function: Any, message: str) -> None:
    module = Total()
    module.calls = 0
    with pytest.raises(ExportError, match=message):
        hlostream.export(function, module)
