"""The whole generation loop of a decoder or an encoder-decoder, as one program."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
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
from hlostream.export._hub import sampling, scores
from hlostream.export._hub.decoder import Decoder
from hlostream.export._hub.examples import Examples
from hlostream.export._hub.graphs import narrowed, without_range_checks
from hlostream.export._require import require
from hlostream.export._source import Source
from hlostream.export._torch_call import to_array

_DEFAULT_CONTEXT = 512
# How many of a prompt's tokens share one pass over the weights.
_CHUNK = 32
_CHECKED_TOKENS = 6

Inputs = Mapping[str, torch.Tensor]


class _State(NamedTuple):
    is_going: Array
    length: Array
    tokens: Array
    logits: Array
    cache: list[Array]


def _choose_context(model: Any, asked: int | None) -> int:
    config = model.config.get_text_config(decoder=True)
    names = ("max_target_positions", "max_position_embeddings", "max_seq_len")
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
        self._chunk = min(_CHUNK, self._context)
        self._inputs = {name: tensor[:1] for name, tensor in examples.tensors.items()}
        self.varying = {name: {1: axes[1]} for name, axes in examples.varying.items() if 1 in axes}
        if model.config.is_encoder_decoder:
            self._prompt = [self._config.decoder_start_token_id or 0]
        else:
            self._prompt = self._inputs["input_ids"][0].tolist()[: self._context - _CHECKED_TOKENS]
            self._inputs = {}
            self.varying = {}
        self._decoder = Decoder(model, self._inputs, self.varying, self._context, (1, self._chunk))

    def _arguments(self, prompt: Sequence[int], inputs: Inputs) -> dict[str, Any]:
        tokens = np.zeros(self._context, np.int32)
        tokens[: len(prompt)] = prompt
        return {name: narrowed(to_array(tensor)) for name, tensor in inputs.items()} | {
            "tokens": tokens,
            "length": np.int32(len(prompt)),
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
        weights = {name: to_array(tensor) for name, tensor in self._decoder.weights.items()}
        return Source(
            self._name,
            self._generate,
            {"weights": weights, **self._arguments(self._prompt, self._inputs)},
            weights_argument="weights",
            constraints=encode.guards.constraints if encode else [],
            needs_x64=True,
        )

    def _require_valid(self, tokens: Array, length: Array) -> None:
        """Checks once what the steps take on trust."""
        context, count = self._context, self._decoder.token_count
        message = f"length is {{}}, and must be from 1 to {context}"
        require((length >= 1) & (length <= context), message, length)
        is_valid = (jnp.arange(context) >= length) | ((tokens >= 0) & (tokens < count))
        message = f"tokens has the id {{}}, which is outside the embedding's {count} rows"
        require(is_valid, message, tokens[jnp.argmin(is_valid)])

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
        decoder, context, chunk = self._decoder, self._context, self._chunk
        longest_short = decoder.longest_short
        self._require_valid(tokens, length)
        end = length + jnp.clip(new_tokens, 0, context - length)
        memory = decoder.encode(weights, **inputs) if decoder.encode else {}
        source = None if inputs else scores.Text(tokens, length)
        if "input_ids" in inputs:
            source = scores.Text(inputs["input_ids"][0], inputs["input_ids"].shape[1])

        def advance(state: _State, start: Array, count: int) -> Any:
            some = lax.dynamic_slice_in_dim(state.tokens, start, count)
            some = jnp.where(start + jnp.arange(count) < state.length, some, 0)[None]
            given = {"start": start, "length": state.length, "cache": state.cache, **memory}
            run = partial(decoder.advance, weights, some, **given)
            reads_all_it_writes = decoder.vocabulary <= decoder.token_count
            return without_range_checks(run) if reads_all_it_writes else run()

        def read_prompt(state: _State, start: Array) -> _State:
            # A chunk may run past the prompt. What that leaves is overwritten before it is visible.
            def read_chunk(unread: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
                start, cache = unread
                within = jnp.minimum(start, context - chunk)
                return start + chunk, advance(state._replace(cache=cache), within, chunk)[1]

            # The prompt's last token is left to `emit_token`, which needs its logits.
            first = (jnp.maximum(start, 0), state.cache)
            _, cache = lax.while_loop(
                lambda unread: unread[0] < state.length - 1, read_chunk, first
            )
            return state._replace(cache=cache)

        def emit_token(state: _State) -> _State:
            logits, cache = advance(state, state.length - 1, 1)
            logits = logits[0, 0]
            progress = scores.Progress(scores.Text(state.tokens, state.length), length, end, source)
            allowed = scores.constrain(self._config, logits, progress)
            key = jax.random.fold_in(jax.random.key(seed), state.length)
            token = sampling.sample(self._config, key, allowed, temperature, top_k, top_p)
            _outfeed.send(token, consumer=0)
            is_going = (state.length + 1 < end) & jnp.all(token != scores.end_tokens(self._config))
            extended = state.tokens.at[state.length].set(token)
            return _State(is_going, state.length + 1, extended, logits, cache)

        def run_one_rotation(phase: tuple[Array, Array, _State]) -> tuple[Array, Array, _State]:
            """Goes on until the sequence becomes long, which makes the cache useless."""
            _, held, state = phase
            is_long = state.length > longest_short
            # A short cache may be the start of a long one, so it is not trusted.
            state = read_prompt(state, jnp.where(is_long & (held > longest_short), held, 0))
            limit = jnp.where(is_long, context, longest_short)
            state = lax.while_loop(
                lambda now: now.is_going & (now.length <= limit), emit_token, state
            )
            return state.is_going, state.length - 1, state

        first = _State(
            length < end, length, tokens, jnp.zeros(decoder.vocabulary, "float32"), cache
        )
        if longest_short == context:
            last = lax.while_loop(lambda now: now.is_going, emit_token, read_prompt(first, cached))
        else:
            phase = (jnp.array(True), cached, first)
            *_, last = lax.while_loop(lambda phase: phase[0], run_one_rotation, phase)
        return OrderedDict(
            tokens=last.tokens,
            length=last.length,
            cached=last.length - 1,
            logits=last.logits,
            cache=last.cache,
        )

    def _checked_cases(self) -> Iterator[tuple[Sequence[int], Inputs]]:
        """The example, and then prompts that reach each limit, with a longer input to encode."""
        yield self._prompt, self._inputs
        inputs = dict(self._inputs)
        for name in self.varying:
            inputs[name] = torch.cat([inputs[name], inputs[name][:, 1:4]], 1)
        random = np.random.default_rng(0)
        for limit in sorted({self._decoder.longest_short, self._context}):
            count = max(limit - _CHECKED_TOKENS // 2, 1)
            yield random.integers(self._decoder.token_count, size=count).tolist(), inputs

    def compare(self, program: Program) -> float:
        """Generates a few tokens for each case, and compares the last logits with PyTorch's."""
        with step("compiling the export"):
            model = Client().compile(program).wait().with_options(discard_outfeed=True)
        errors = []
        for prompt, inputs in self._checked_cases():
            with step("running the export on hlostream"):
                outputs = model(**self._arguments(prompt, inputs)).wait()
                tokens, _, cached, logits = (np.asarray(output) for output in outputs[:4])
            with step(f"running the source on {cached} tokens, for the check"):
                read = torch.from_numpy(tokens[:cached].astype(np.int64))
                expected = to_array(self._decoder.reference_logits(inputs, read))
            name = f"logits after {cached} tokens"
            errors.append(_check.largest_error([name], [logits], [expected]))
        return max(errors)
