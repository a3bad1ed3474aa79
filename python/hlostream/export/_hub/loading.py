"""Loading a model, and knowing which of its weights the checkpoint did not give."""

import inspect
from collections.abc import Collection
from typing import Any

import torch
import transformers

from hlostream.export._errors import ExportError

_MOST_LISTED = 4


def _choose_class(config: Any, asked: str | None, is_headless: bool) -> Any:
    if asked is not None and not hasattr(transformers, asked):
        raise ExportError(f"transformers has no class {asked}")
    recorded = [name for name in config.architectures or [] if hasattr(transformers, name)]
    if is_headless:
        recorded = [name for name in recorded if name.endswith("EncoderModel")]
        recorded += ["AutoModelForTextEncoding"] if config.is_encoder_decoder else []
    return getattr(transformers, asked or next(iter(recorded), "AutoModel"))


class Loaded:
    """A model of the class `asked`, or else of its config's, less its task's head if so told."""

    def __init__(self, repo: str, asked: str | None, is_headless: bool) -> None:
        config = transformers.AutoConfig.from_pretrained(repo, trust_remote_code=False)
        model, report = _choose_class(config, asked, is_headless).from_pretrained(
            repo,
            dtype=torch.float32,
            # This way to run a mixture of experts has no sizes that depend on the routing.
            experts_implementation="batched_mm",
            output_loading_info=True,
        )
        self.model = model.eval()
        self._missing = set(report["missing_keys"])
        # Many checkpoints were trained without the pooler that their bare model has by default.
        is_optional = "add_pooling_layer" in inspect.signature(type(model)).parameters
        if is_optional and any(key.startswith("pooler.") for key in self._missing):
            model.pooler = None

    def refuse_made_up(self, names: Collection[str]) -> None:
        """Raises if any of these weights was initialised, and not loaded."""
        tensors = self.model.state_dict(keep_vars=True)
        missing = {id(tensor) for key, tensor in tensors.items() if key in self._missing}
        lacking = [name for name in names if id(tensors.get(name)) in missing]
        if lacking:
            more = len(lacking) - _MOST_LISTED
            listed = ", ".join(lacking[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
            raise ExportError(
                f"the checkpoint lacks {listed}, which {type(self.model).__name__} needs: name "
                "the class that it does hold with --model-class, such as AutoModel for no head"
            )
