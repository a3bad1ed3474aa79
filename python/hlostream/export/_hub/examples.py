"""Example inputs for a model, made by its own preprocessors."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from hlostream.export._errors import ExportError

# Of different lengths, so that the check sees padding.
_TEXTS = ["The town council met on Tuesday to talk about the new bridge.", "Nobody came."]
_IMAGE_SIDE = 256
_AUDIO_INPUTS = ("input_features", "input_values")


class Examples:
    """A batch of two for each kind of input that the model takes: text, images or sound."""

    def __init__(self, repo: str, model: Any, image_size: Sequence[int] | None) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.varying: dict[str, dict[int, str]] = {}
        self.preprocessors: list[Any] = []
        self._repo = repo
        self._random = np.random.default_rng(0)

        is_decoder = model.can_generate() and not model.config.is_encoder_decoder
        reader = model.get_encoder() if model.can_generate() and not is_decoder else model
        self._accepted = inspect.signature(reader.forward).parameters
        if "input_ids" in self._accepted:
            self._add_text()
        elif model.can_generate():
            self._load(transformers.AutoTokenizer)
        if "pixel_values" in self._accepted and not is_decoder:
            self._add_images(image_size)
        if any(name in self._accepted for name in _AUDIO_INPUTS) and not is_decoder:
            self._add_sound()
        if not self.tensors:
            raise ExportError(
                f"there are no examples for a model whose input is {model.main_input_name}: "
                "call hlostream.export with your own"
            )

    def _load(self, kind: Any) -> Any:
        self.preprocessors.append(kind.from_pretrained(self._repo))
        return self.preprocessors[-1]

    def _add(self, batch: Mapping[str, Any], kind: str, length: str | None) -> None:
        # Each kind of input has its own batch, as the texts and images that CLIP compares do.
        axes = {0: f"{kind}_batch" if self.tensors else "batch"}
        if length is not None:
            axes[1] = length
        for name, tensor in batch.items():
            if name in self._accepted and name not in self.tensors:
                self.tensors[name] = tensor
                self.varying[name] = axes

    def _add_text(self) -> None:
        tokenizer = self._load(transformers.AutoTokenizer)
        can_pad = tokenizer.pad_token is not None
        texts = _TEXTS if can_pad else [_TEXTS[0]] * 2
        self._add(tokenizer(texts, padding=can_pad, return_tensors="pt"), "text", "length")
        # The call has left its padding in the tokenizer, which is saved later.
        self.preprocessors[-1] = transformers.AutoTokenizer.from_pretrained(self._repo)

    def _add_images(self, size: Sequence[int] | None) -> None:
        processor = self._load(transformers.AutoImageProcessor)
        shape = (*(size or (_IMAGE_SIDE, _IMAGE_SIDE)), 3)
        images = [self._random.integers(0, 256, shape, np.uint8) for _ in range(2)]
        options = {"do_resize": False, "do_center_crop": False} if size else {}
        self._add(processor(images, return_tensors="pt", **options), "image", None)

    def _add_sound(self) -> None:
        extractor = self._load(transformers.AutoFeatureExtractor)
        rate = extractor.sampling_rate
        clips = list(self._random.normal(0, 0.1, (2, rate)).astype(np.float32))
        batch = extractor(clips, sampling_rate=rate, return_tensors="pt")
        is_waveform = "input_values" in batch and batch["input_values"].ndim == 2
        self._add(batch, "sound", "samples" if is_waveform else None)
