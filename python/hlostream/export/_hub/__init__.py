"""Exporting a transformers model for its task, through the library's own interfaces."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from hlostream._program import Program
from hlostream.export import _check, _lowering, _torch_source
from hlostream.export._errors import ExportError, step
from hlostream.export._hub import checkpoint, generation
from hlostream.export._hub.examples import Examples


def _load(repo: str, class_name: str | None) -> Any:
    with step(f"loading {repo}"):
        config = transformers.AutoConfig.from_pretrained(repo, trust_remote_code=False)
        if class_name is not None and not hasattr(transformers, class_name):
            raise ExportError(f"transformers has no class {class_name}")
        recorded = [name for name in config.architectures or [] if hasattr(transformers, name)]
        model_class = getattr(transformers, class_name or next(iter(recorded), "AutoModel"))
        # This way to run a mixture of experts has no sizes that depend on the routing.
        options = {"dtype": torch.float32, "experts_implementation": "batched_mm"}
        return model_class.from_pretrained(repo, **options).eval()


def export_model(
    repo: str,
    folder: Path,
    class_name: str | None = None,
    context: int | None = None,
    image_size: Sequence[int] | None = None,
) -> float:
    """Writes `folder`, and returns how far what it holds is from PyTorch."""
    model = _load(repo, class_name)
    with step("making example inputs"):
        examples = Examples(repo, model, image_size)

    loop = generation.Loop(model, examples, context) if model.can_generate() else None
    if loop is not None:
        source, varying, donate = loop.source(), loop.varying, ["cache"]
    else:
        has_cache = "use_cache" in inspect.signature(model.forward).parameters
        options = {"use_cache": False} if has_cache else {}
        varying, donate = examples.varying, []
        source = _torch_source.of_module(model, (), examples.tensors | options, varying)

    with step("matching the weights with the checkpoint"):
        files = checkpoint.find_files(repo)
        extra = checkpoint.use_stored_names(source, files)
    program, _ = _lowering.lower(source, varying, donate)
    program._weight_files = files
    program._weights = extra

    with step(f"writing {folder}"):
        program.save(folder)
        model.config.save_pretrained(folder)
        if loop is not None:
            model.generation_config.to_json_file(folder / "generation_config.json")
        for preprocessor in examples.preprocessors:
            preprocessor.save_pretrained(folder)

    saved = Program.load(folder)
    return _check.compare(saved, source) if loop is None else loop.compare(saved)
