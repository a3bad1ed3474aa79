"""One step of a generating model, with its cache as plain tensors of a fixed size."""

import inspect
import os
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any
from unittest import mock

import torch
from transformers import cache_utils
from transformers.modeling_outputs import BaseModelOutput

from hlostream.export._errors import ExportError, step
from hlostream.export._hub import positions
from hlostream.export._hub.graphs import PureGraph
from hlostream.export._source import Varying
from hlostream.export._torch_attributes import inference

Tensors = list[torch.Tensor]

# With this, transformers does not copy shared keys for each head, but leaves them to attention.
_SHARE_KEYS = {"TRANSFORMERS_SDPA_FORCE_GQA": "1"}
_OTHER_STATE = "the loop needs a model whose state is keys and values for each token"


def _copy_rows(cache: torch.Tensor, rows: torch.Tensor, start: torch.Tensor) -> torch.Tensor:
    return cache.index_copy(-2, start + torch.arange(rows.shape[-2]), rows)


# An op of its own, which becomes an update in place and not a scatter.
_write_rows = torch.library.custom_op("hlostream::write_rows", _copy_rows, mutates_args=())
_write_rows.register_fake(lambda cache, rows, start: torch.empty_like(cache))


class _Layer(cache_utils.StaticLayer):  # type: ignore[misc]
    """A layer of the library's static cache, which replaces its tensors and never changes them.

    It is as long as the whole context, so a sliding window is left to the attention mask.
    """

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, start: Any) -> None:
        super().__init__(keys.shape[-2])
        self.keys = keys
        self.values = values
        self.cumulative_length = start
        self.is_initialized = True

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        start = keys.new_zeros((), dtype=torch.long) + self.cumulative_length
        self.keys = _write_rows(self.keys, keys, start)
        self.values = _write_rows(self.values, values, start)
        self.cumulative_length = self.cumulative_length + keys.shape[-2]
        return self.keys, self.values


def _tensors_of(cache: Any) -> Tensors:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def _filled(tensors: Tensors) -> Any:
    """A cache that holds these keys and values already."""
    cache = cache_utils.DynamicCache()
    for keys, values in zip(tensors[::2], tensors[1::2], strict=True):
        layer = cache_utils.DynamicLayer()
        layer.keys = keys
        layer.values = values
        layer.is_initialized = True
        cache.layers.append(layer)
    return cache


class Decoder:
    """The graphs of a decoder or an encoder-decoder, for one sequence.

    `encode` gives the memory: what every step needs of the encoder's input. `advance` takes as
    many tokens as any of `counts`.
    """

    def __init__(
        self,
        model: Any,
        inputs: Mapping[str, torch.Tensor],
        varying: Varying,
        context: int,
        counts: Collection[int],
    ) -> None:
        self._model = model
        self._has_encoder = model.config.is_encoder_decoder
        self._keywords = inspect.signature(model.forward).parameters
        self._cache_keyword = "cache" if "cache" in self._keywords else "past_key_values"

        tokens = torch.zeros((1, 2), dtype=torch.long)
        with step("finding the shapes of the cache"), inference(model):
            if any(cache_utils.DynamicCache(config=model.config).is_linear):
                raise ExportError(_OTHER_STATE)
            memory = self._encode(**inputs) if self._has_encoder else {}
            logits, grown = self._run_afresh(tokens, memory)
            if not grown or any(getattr(x, "shape", ())[-2:-1] != (2,) for x in grown):
                raise ExportError(_OTHER_STATE)
        self.vocabulary: int = logits.shape[-1]
        reader = model.get_decoder() if self._has_encoder else model
        self.token_count: int = len(reader.get_input_embeddings().weight)
        """How many tokens it can read, which may not be as many as it has logits for."""
        self.cache = [x.new_zeros((*x.shape[:-2], context, x.shape[-1])) for x in grown]
        self.longest_short = positions.longest_short(model, context)

        # The memory is as long as the encoder's input, if that varies.
        lengths = {"hidden": {1: "source"}, "mask": {1: "source"}, "cross": {-2: "source"}}
        memory_varying = {name: lengths[name] for name in memory if varying}
        with mock.patch.dict(os.environ, _SHARE_KEYS):
            self.encode = PureGraph(model, self._encode, inputs, varying) if memory else None
            graph = self._trace_step(2, memory, memory_varying | {"tokens": {1: "count"}})
            self._steps = dict.fromkeys(counts, graph)
            for count in counts:
                if not graph.guards.admit(graph.guards.examples | {"count": count}):
                    self._steps[count] = self._trace_step(count, memory, memory_varying)

        self.weights: dict[str, torch.Tensor] = {}
        for each in filter(None, [*self._steps.values(), self.encode]):
            self.weights |= each.weights

    def _trace_step(self, count: int, memory: Mapping[str, Any], varying: Varying) -> PureGraph:
        examples = {
            "tokens": torch.zeros((1, count), dtype=torch.long),
            "start": torch.tensor(0),
            "length": torch.tensor(count),
            "cache": self.cache,
            **memory,
        }
        try:
            return PureGraph(self._model, self._advance, examples, varying)
        except ExportError:
            # A model that wants a number reads the position twice, as in `arange(at, at + n)`.
            # PyTorch sees that the two are equal only if it is given a number.
            return PureGraph(self._model, partial(self._advance, as_number=True), examples, varying)

    def advance(self, weights: Mapping[str, Any], tokens: Any, **others: Any) -> Any:
        """The logits and the new cache, for `tokens` from `start` in a sequence of `length`."""
        return self._steps[tokens.shape[1]](weights, tokens=tokens, **others)

    def _run(
        self, tokens: torch.Tensor, cache: Any, memory: Mapping[str, Any], **options: Any
    ) -> torch.Tensor:
        options |= {self._cache_keyword: cache, "use_cache": cache is not None}
        if not self._has_encoder:
            return self._model(input_ids=tokens, **options).logits
        if "mask" in memory:
            options["attention_mask"] = memory["mask"]
        encoded = BaseModelOutput(last_hidden_state=memory["hidden"])
        return self._model(decoder_input_ids=tokens, encoder_outputs=encoded, **options).logits

    def _run_afresh(
        self, tokens: torch.Tensor, memory: Mapping[str, Any], cross: Any = None
    ) -> Any:
        """The logits and the cache's tensors, from an empty cache. It also fills `cross`."""
        own = cache_utils.DynamicCache()
        cross = cache_utils.DynamicCache() if cross is None else cross
        whole = cache_utils.EncoderDecoderCache(own, cross) if self._has_encoder else own
        return self._run(tokens, whole, memory), _tensors_of(own)

    def _encode(self, **inputs: torch.Tensor) -> dict[str, Any]:
        memory = {"hidden": self._model.get_encoder()(**inputs)[0]}
        if "input_ids" in inputs and "attention_mask" in inputs:
            memory["mask"] = inputs["attention_mask"]
        # Only the keys and values of cross-attention are kept of this step, so the rest is dropped.
        cross = cache_utils.DynamicCache()
        self._run_afresh(torch.zeros((1, 1), dtype=torch.long), memory, cross)
        return memory | {"cross": _tensors_of(cross)}

    def _advance(
        self,
        tokens: torch.Tensor,
        start: torch.Tensor,
        length: torch.Tensor,
        cache: Tensors,
        as_number: bool = False,
        **memory: Any,
    ) -> Any:
        pairs = zip(cache[::2], cache[1::2], strict=True)
        # The maximum tells PyTorch that the number is not negative.
        position = torch.sym_max(start.item(), 0) if as_number else start
        own = cache_utils.Cache(layers=[_Layer(keys, values, position) for keys, values in pairs])
        if self._has_encoder:
            whole = cache_utils.EncoderDecoderCache(own, _filled(memory["cross"]))
            return self._run(tokens, whole, memory), _tensors_of(own)

        context = cache[0].shape[-2]
        # Without these, some decoders make tensors whose size is the position.
        hints = {
            "attention_mask": tokens.new_ones((1, context)),
            "position_ids": (start + torch.arange(tokens.shape[1]))[None],
        }
        options = {name: hint for name, hint in hints.items() if name in self._keywords}
        windows = positions.windows_before(self._model, start + tokens.shape[1], context)
        with windows, positions.rotating_for(self._model, length):
            return self._run(tokens, own, memory, **options), _tensors_of(own)

    def reference_logits(self, inputs: Mapping[str, torch.Tensor], tokens: torch.Tensor) -> Any:
        """What PyTorch gives after `tokens`, read in one go without a cache."""
        with inference(self._model):
            memory = self._encode(**inputs) if self._has_encoder else {}
            options = {"logits_to_keep": 1} if "logits_to_keep" in self._keywords else {}
            return self._run(tokens[None], None, memory, **options)[0, -1]
