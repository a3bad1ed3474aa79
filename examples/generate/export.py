"""Exports DistilGPT-2 text generation as generate.mlir, beside this file.

    pip install jax && python examples/generate/export.py

No weights are needed here: they are arguments, which hlostream binds by name.
"""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

LAYERS, HEADS, WIDTH, VOCABULARY, POSITIONS = 6, 12, 768, 50257, 1024
HEAD_WIDTH = WIDTH // HEADS
END_OF_TEXT = 50256
LINE_BREAK, TWO_LINE_BREAKS = 198, 628
CONTEXT = 512  # The prompt and its continuation together.
CHUNK = 32  # Prompt tokens that share one pass over the weights.
MAX_TOP_K = 64

Weights = dict[str, Array]
Cache = list[tuple[Array, Array]]  # Each layer's keys and values: [head, position, feature].
# Whether to go on, a position, the token before it, its own token, and the cache.
State = tuple[Array, Array, Array, Array, Cache]


def outfeed(token: Array) -> None:
    """Sends a value to the host as the program runs. JAX exports this call but cannot run it."""
    jax.ffi.ffi_call("hlostream.outfeed", (), has_side_effect=True)(token, consumer=np.int32(0))


def linear(weights: Weights, name: str, x: Array) -> Array:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def normalize(weights: Weights, name: str, x: Array) -> Array:
    x = x - x.mean(-1, keepdims=True)
    x = x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)
    return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]


@jax.jit  # Exported once, and called for each layer.
def block(w: Weights, x: Array, start: Array, keys: Array, values: Array) -> tuple[Array, ...]:
    qkv = linear(w, "attn.c_attn", normalize(w, "ln_1", x))
    q, k, v = qkv.reshape(len(x), 3, HEADS, HEAD_WIDTH).transpose(1, 2, 0, 3)
    keys = lax.dynamic_update_slice_in_dim(keys, k, start, axis=1)
    values = lax.dynamic_update_slice_in_dim(values, v, start, axis=1)
    visible = jnp.arange(CONTEXT) <= start + jnp.arange(len(x))[:, None]
    scores = jnp.einsum("hqf,hpf->hqp", q, keys) * HEAD_WIDTH**-0.5
    attention = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))
    attended = jnp.einsum("hqp,hpf->hqf", attention, values).swapaxes(0, 1)
    x += linear(w, "attn.c_proj", attended.reshape(x.shape))
    x += linear(w, "mlp.c_proj", jax.nn.gelu(linear(w, "mlp.c_fc", normalize(w, "ln_2", x))))
    return x, keys, values


def forward(weights: Weights, tokens: Array, start: Array, cache: Cache) -> tuple[Array, Cache]:
    """The hidden states of `tokens`, the first being at position `start`, and the new cache."""
    x = weights["transformer.wte.weight"][tokens]
    x += lax.dynamic_slice_in_dim(weights["transformer.wpe.weight"], start, len(tokens))
    updated = []
    for layer, (keys, values) in enumerate(cache):
        prefix = f"transformer.h.{layer}."
        own = {name.removeprefix(prefix): w for name, w in weights.items() if prefix in name}
        x, keys, values = block(own, x, start, keys, values)
        updated.append((keys, values))
    return normalize(weights, "transformer.ln_f", x), updated


def limit_blank_lines(logits: Array, previous: Array, token: Array) -> Array:
    """Rules out a second blank line: after one, this model tends to write nothing else."""
    follows_blank_line = (previous == LINE_BREAK) & (token == LINE_BREAK)
    tokens = jnp.arange(VOCABULARY)
    barred = (tokens == TWO_LINE_BREAKS) | ((tokens == LINE_BREAK) & follows_blank_line)
    return jnp.where(barred, -jnp.inf, logits)


def sample(key: Array, logits: Array, temperature: Array, top_k: Array) -> Array:
    """Draws from the `top_k` likeliest tokens. At temperature 0 that is always the likeliest."""
    best, tokens = lax.top_k(logits, MAX_TOP_K)
    noisy = best + temperature * jax.random.gumbel(key, best.shape)
    return tokens[jnp.where(jnp.arange(MAX_TOP_K) < top_k, noisy, -jnp.inf).argmax()]


def generate(
    weights: Weights,
    prompt: Array,
    prompt_length: Array,
    new_tokens: Array,
    temperature: Array,
    top_k: Array,
    seed: Array,
    emit: Callable[[Array], None] = outfeed,
) -> Array:
    """Emits the tokens that follow `prompt[:prompt_length]`, and returns how many there were."""
    last = prompt_length - 1
    end = jnp.minimum(last + new_tokens, CONTEXT)

    # Padding leaves junk in the cache, but each position is overwritten before it is visible.
    def read_chunk(chunk: Array, cache: Cache) -> Cache:
        tokens = lax.dynamic_slice_in_dim(prompt, chunk * CHUNK, CHUNK)
        return forward(weights, tokens, chunk * CHUNK, cache)[1]

    def decode(state: State) -> State:
        _, position, previous, token, cache = state
        hidden, cache = forward(weights, token[None], position, cache)
        logits = weights["transformer.wte.weight"] @ hidden[0]
        logits = jnp.where(temperature > 0, limit_blank_lines(logits, previous, token), logits)
        key = jax.random.fold_in(jax.random.key(seed), position)
        chosen = sample(key, logits, temperature, top_k)
        emit(chosen)
        return (chosen != END_OF_TEXT) & (position + 1 < end), position + 1, token, chosen, cache

    empty = jnp.zeros((HEADS, CONTEXT, HEAD_WIDTH))
    cache = lax.fori_loop(0, (last + CHUNK - 1) // CHUNK, read_chunk, [(empty, empty)] * LAYERS)
    first = (last < end, last, prompt[jnp.maximum(last - 1, 0)], prompt[last], cache)
    return lax.while_loop(lambda state: state[0], decode, first)[1] - last


def weight_shapes() -> dict[str, tuple[int, ...]]:
    """The tensors of model.safetensors that the program uses, by their keys in that file."""
    layer = {
        "ln_1": (WIDTH,),
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "ln_2": (WIDTH,),
        "mlp.c_fc": (WIDTH, 4 * WIDTH),
        "mlp.c_proj": (4 * WIDTH, WIDTH),
    }
    modules = {f"h.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}
    modules["ln_f"] = (WIDTH,)
    shapes: dict[str, tuple[int, ...]] = {
        "transformer.wte.weight": (VOCABULARY, WIDTH),
        "transformer.wpe.weight": (POSITIONS, WIDTH),
    }
    for name, shape in modules.items():
        shapes[f"transformer.{name}.weight"] = shape
        shapes[f"transformer.{name}.bias"] = shape[-1:]
    return shapes


def main() -> None:
    # Keep one frame in each location, and drop the folders from its file's path.
    jax.config.update("jax_traceback_in_locations_limit", 1)
    jax.config.update("jax_hlo_source_file_canonicalization_regex", r".*[/\\]")
    weights = {name: jax.ShapeDtypeStruct(s, np.float32) for name, s in weight_shapes().items()}
    allow_outfeed = jax.export.DisabledSafetyCheck.custom_call("hlostream.outfeed")
    exported = jax.export.export(jax.jit(generate), disabled_checks=[allow_outfeed])(
        weights,
        prompt=np.zeros(CONTEXT, np.int32),
        prompt_length=np.int32(1),
        new_tokens=np.int32(1),
        temperature=np.float32(1),
        top_k=np.int32(1),
        seed=np.uint32(0),
    )
    Path(__file__).with_name("generate.mlir").write_text(exported.mlir_module())


if __name__ == "__main__":
    main()
