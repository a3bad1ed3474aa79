"""The whole generation loop of a decoder or an encoder-decoder, as one program."""

import warnings
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array, lax

from hlostream._client import Client
from hlostream._program import Program
from hlostream.export import _check, _outfeed
from hlostream.export._errors import ExportError, step
from hlostream.export._hub import sampling
from hlostream.export._hub.decoder import Decoder
from hlostream.export._hub.examples import Examples
from hlostream.export._source import Source
from hlostream.export._torch_graph import to_array

_DEFAULT_CONTEXT = 512
# How many of a prompt's tokens share one pass over the weights.
_CHUNK = 32
_CHECKED_TOKENS = 6


class _State(NamedTuple):
    is_going: Array
    length: Array
    tokens: Array
    logits: Array
    cache: list[Array]


def _choose_context(model: Any, asked: int | None) -> int:
    config = model.config.get_text_config(decoder=True)
    names = ("max_target_positions", "max_position_embeddings")
    limit = next(filter(None, (getattr(config, name, None) for name in names)), None)
    if asked is None:
        return min(_DEFAULT_CONTEXT, limit or _DEFAULT_CONTEXT)
    if asked < _CHUNK or asked > (limit or asked):
        raise ExportError(f"the context must be from {_CHUNK} to {limit or 'any number of'} tokens")
    return asked


class Loop:
    """Generation for one sequence. The manual's page on transformers describes its arguments."""

    def __init__(self, model: Any, examples: Examples, context: int | None) -> None:
        self._name = type(model).__name__
        self._config = model.generation_config
        self._context = _choose_context(model, context)
        ignored = sampling.unsupported_settings(self._config)
        if ignored:
            warnings.warn(f"the loop ignores {', '.join(ignored)}", RuntimeWarning, stacklevel=2)

        self._inputs = {name: tensor[:1] for name, tensor in examples.tensors.items()}
        self.varying = {name: {1: axes[1]} for name, axes in examples.varying.items() if 1 in axes}
        if model.config.is_encoder_decoder:
            self._prompt = [self._config.decoder_start_token_id or 0]
        else:
            self._prompt = self._inputs["input_ids"][0].tolist()[: self._context - _CHECKED_TOKENS]
            self._inputs = {}
            self.varying = {}
        self._decoder = Decoder(model, self._inputs, self.varying, self._context)

    def _example_arguments(self) -> dict[str, Any]:
        tokens = np.zeros(self._context, np.int32)
        tokens[: len(self._prompt)] = self._prompt
        return {name: to_array(tensor) for name, tensor in self._inputs.items()} | {
            "tokens": tokens,
            "length": np.int32(len(self._prompt)),
            "cached": np.int32(0),
            "new_tokens": np.int32(_CHECKED_TOKENS),
            "temperature": np.float32(0),
            "top_k": np.int32(0),
            "top_p": np.float32(1),
            "seed": np.uint32(0),
            "cache": [to_array(tensor) for tensor in self._decoder.cache],
        }

    def source(self) -> Source:
        encode = self._decoder.encode
        tensors = self._decoder.advance.weights | (encode.weights if encode else {})
        weights = {name: to_array(tensor) for name, tensor in tensors.items()}
        return Source(
            self._name,
            self._generate,
            {"weights": weights, **self._example_arguments()},
            weights_argument="weights",
            constraints=encode.constraints if encode else [],
        )

    def _generate(
        self,
        weights: Mapping[str, Array],
        tokens: Array,
        length: Array,
        cached: Array,
        new_tokens: Array,
        temperature: Array,
        top_k: Array,
        top_p: Array,
        seed: Array,
        cache: list[Array],
        **inputs: Array,
    ) -> Any:
        context = self._context
        chunk = min(_CHUNK, context)
        given = jnp.clip(length, 1, context)
        end = given + jnp.clip(new_tokens, 0, context - given)
        memory = self._decoder.encode(weights, **inputs) if self._decoder.encode else {}
        ends = self._config.eos_token_id
        end_tokens = np.array([] if ends is None else ends, np.int32)

        def advance(tokens: Array, start: Array, count: int, cache: list[Array]) -> Any:
            some = lax.dynamic_slice_in_dim(tokens, start, count)[None]
            return self._decoder.advance(weights, tokens=some, start=start, cache=cache, **memory)

        # A chunk may run past the prompt. What that leaves is overwritten before it is visible.
        def read_chunk(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            start, cache = state
            _, cache = advance(tokens, jnp.minimum(start, context - chunk), chunk, cache)
            return start + chunk, cache

        def emit_token(state: _State) -> _State:
            logits, cache = advance(state.tokens, state.length - 1, 1, state.cache)
            logits = logits[0, 0]
            is_first = state.length == given
            allowed = sampling.constrain(self._config, logits, state.tokens, state.length, is_first)
            key = jax.random.fold_in(jax.random.key(seed), state.length)
            token = sampling.sample(key, allowed, temperature, top_k, top_p)
            _outfeed.send(token, consumer=0)
            is_going = (state.length + 1 < end) & jnp.all(token != end_tokens)
            extended = state.tokens.at[state.length].set(token)
            return _State(is_going, state.length + 1, extended, logits, cache)

        # The prompt's last token is left to the second loop, which needs its logits.
        unread = (jnp.maximum(cached, 0), cache)
        _, cache = lax.while_loop(lambda state: state[0] < given - 1, read_chunk, unread)
        first = _State(given < end, given, tokens, jnp.zeros(self._decoder.vocabulary), cache)
        last = lax.while_loop(lambda state: state.is_going, emit_token, first)
        return OrderedDict(
            tokens=last.tokens,
            length=last.length,
            cached=last.length - 1,
            logits=last.logits,
            cache=last.cache,
        )

    def compare(self, program: Program) -> float:
        """Generates a few tokens, and compares the logits of the last with PyTorch's."""
        with step("running the export on hlostream"):
            model = Client().compile(program).wait().with_options(discard_outfeed=True)
            outputs = model(**self._example_arguments()).wait()
            tokens, _, cached, logits = (np.asarray(output) for output in outputs[:4])
        with step("running the source for the check"):
            read = torch.from_numpy(tokens[:cached]).long()
            expected = to_array(self._decoder.reference_logits(self._inputs, read))
        return _check.largest_error(["logits"], [logits], [expected])
