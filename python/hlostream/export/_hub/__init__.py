"""Exporting a transformers model for its task, through the library's own interfaces."""

import inspect
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from hlostream.export import _check, _lowering, _torch_source
from hlostream.export._errors import ExportError, step
from hlostream.export._hub import checkpoint, generation, sentences, settings
from hlostream.export._hub.examples import Examples
from hlostream.export._hub.graphs import PureGraph, narrowed
from hlostream.export._hub.loading import Loaded
from hlostream.export._source import Source


def _single_pass(model: Any, examples: Examples, head: sentences.Head | None) -> Source:
    """The source of a model that does not generate."""
    has_cache = "use_cache" in inspect.signature(model.forward).parameters
    options = {"use_cache": False} if has_cache else {}
    if head is not None:
        model.add_module("sentence_head", head)

    def run(**inputs: Any) -> Any:
        outputs = model(**inputs, **options)
        if head is None:
            return outputs
        return {**outputs, sentences.RESULT: head(outputs[0], inputs.get("attention_mask"))}

    source = _torch_source.of_graph(PureGraph(model, run, examples.tensors, examples.varying))
    source.arguments |= {name: narrowed(tree) for name, tree in source.inputs().items()}
    return source


def export_model(
    repo: str,
    folder: Path,
    class_name: str | None = None,
    context: int | None = None,
    image_size: Sequence[int] | None = None,
    ignored_settings: Collection[str] = (),
) -> float:
    """Writes `folder` if the export agrees with PyTorch, and returns how far apart they are."""
    with step(f"loading {repo}"):
        head = sentences.find_head(repo) if class_name is None else None
        loaded = Loaded(repo, class_name, is_headless=head is not None)
    model = loaded.model
    with step("making example inputs"):
        examples = Examples(repo, model, image_size)
        if head is not None:
            head.adapt(examples.preprocessors[0])

    loop = None
    if model.can_generate():
        settings.review(model.generation_config, ignored_settings)
        loop = generation.Loop(model, examples, context)
        source, varying, donate = loop.source(), loop.varying, ["cache"]
    elif ignored_settings:
        raise ExportError(f"--ignore is for a model that generates, and not {type(model).__name__}")
    else:
        source, varying, donate = _single_pass(model, examples, head), examples.varying, []
    loaded.refuse_made_up(source.arguments["weights"])

    with step("matching the weights with the checkpoint"):
        files = checkpoint.find_files(repo)
        extra = checkpoint.use_stored_names(source, files)
    program, _ = _lowering.lower(source, varying, donate)
    program._weight_files = files
    program._weights = extra
    error = _check.compare(program, source) if loop is None else loop.compare(program)

    with step(f"writing {folder}"):
        program.save(folder)
        model.config.save_pretrained(folder)
        if loop is not None:
            model.generation_config.to_json_file(folder / "generation_config.json")
        for preprocessor in examples.preprocessors:
            preprocessor.save_pretrained(folder)
    return error
