"""What a sentence-transformers model does with the hidden states: pooling, and layers after it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from hlostream.export._errors import ExportError
from hlostream.export._hub.checkpoint import find_file

RESULT = "sentence_embedding"

# Older configs have a flag for each mode. Several modes are joined in this order.
_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


def _refusal(what: str) -> ExportError:
    return ExportError(
        f"the export cannot follow this sentence-transformers model's {what}: "
        "for the transformer alone, add --model-class AutoModel"
    )


def _read_json(repo: str, *path: str) -> Any:
    file = find_file(repo, Path(*path).as_posix())
    return {} if file is None else json.loads(file.read_text())


def _pool(mode: str, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    if mode == "max":
        return hidden.masked_fill(mask[..., None] == 0, -torch.inf).amax(1)
    # These count from 1 at the first token, on whichever side the padding is.
    ranks = mask.cumsum(1) * mask
    if mode == "cls":
        mask = ranks == 1
    elif mode == "lasttoken":
        mask = (ranks == mask.sum(1, keepdim=True)) * mask
    shares = (ranks if mode == "weightedmean" else mask)[..., None].to(hidden.dtype)
    total = shares.sum(1).clamp(min=1e-9)
    return (hidden * shares).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


class _Normalise(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(x, dim=-1)


class _Dense(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, repo: str, folder: str, config: Mapping[str, Any]) -> None:
        super().__init__()
        sizes = config["in_features"], config["out_features"]
        self.linear = torch.nn.Linear(*sizes, config.get("bias", True))
        self.residual = None
        if config.get("use_residual"):
            is_square = sizes[0] == sizes[1]
            self.residual = torch.nn.Identity() if is_square else torch.nn.Linear(*sizes, False)
        path = config.get("activation_function", "torch.nn.Tanh")
        activation = getattr(torch.nn, path.rpartition(".")[2], None)
        if not path.startswith("torch.nn.") or activation is None:
            raise _refusal(f"activation {path}")
        self.activation = activation()

        if file := find_file(repo, f"{folder}/model.safetensors"):
            self.load_state_dict(safetensors.torch.load_file(file))
        elif file := find_file(repo, f"{folder}/pytorch_model.bin"):
            self.load_state_dict(torch.load(file, "cpu", weights_only=True))
        else:
            raise ExportError(f"{repo} has no weights in {folder}")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result = self.activation(self.linear(x))
        return result if self.residual is None else result + self.residual(x)


def _layer(repo: str, kind: str, folder: str) -> torch.nn.Module:
    if kind not in ("Dense", "Normalize", "Dropout"):
        raise _refusal(f"module {kind}")
    config = _read_json(repo, folder, "config.json")
    for key in ("module_input_name", "module_output_name"):
        if config.get(key) not in (None, RESULT):
            raise _refusal(f"{kind} of {config[key]}")
    if kind == "Dense":
        return _Dense(repo, folder, config)
    return _Normalise() if kind == "Normalize" else torch.nn.Identity()


class Head(torch.nn.Module):  # type: ignore[misc]
    """From the last hidden states and the attention mask to one embedding for each text."""

    def __init__(self, repo: str, modules: list[tuple[str, str]]) -> None:
        super().__init__()
        (kind, folder), *later = modules
        if kind != "Pooling":
            raise _refusal(f"module {kind}")
        config = _read_json(repo, folder, "config.json")
        if not config:
            raise ExportError(f"{repo} has no config.json in {folder}")
        flagged = [mode for mode, flag in _FLAGS.items() if config.get(f"pooling_mode_{flag}")]
        modes = config.get("pooling_mode") or flagged or "mean"
        self._modes = [modes] if isinstance(modes, str) else modes
        if not set(self._modes) <= _FLAGS.keys():
            raise _refusal(f"pooling_mode {modes}")
        if not config.get("include_prompt", True):
            raise _refusal("include_prompt, which leaves a prompt out of the pooling")
        self.layers = torch.nn.Sequential(*(_layer(repo, *module) for module in later))
        self._text_settings = _read_json(repo, "sentence_bert_config.json")

    def adapt(self, tokenizer: Any) -> None:
        """Gives the tokenizer the length at which the model cuts its texts."""
        tokenizer.model_max_length = (
            self._text_settings.get("max_seq_length") or tokenizer.model_max_length
        )
        if self._text_settings.get("do_lower_case") and tokenizer("A") != tokenizer("a"):
            raise _refusal("do_lower_case, which its tokenizer does not do")

    def forward(self, hidden: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        mask = hidden.new_ones(hidden.shape[:2]) if mask is None else mask
        return self.layers(torch.cat([_pool(mode, hidden, mask) for mode in self._modes], -1))


def find_head(repo: str) -> Head | None:
    """`None` unless the model lists modules that follow its transformer."""
    listed = _read_json(repo, "modules.json")
    modules = []
    for entry in listed:
        is_standard = entry["type"].startswith("sentence_transformers.")
        kind = entry["type"].rpartition(".")[2] if is_standard else entry["type"]
        modules.append((kind, entry["path"]))
    if len(modules) < 2:
        return None
    if modules[0] != ("Transformer", ""):
        raise _refusal(f"module {modules[0][0]}")
    return Head(repo, modules[1:])
