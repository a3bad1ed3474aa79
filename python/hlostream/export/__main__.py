"""`python -m hlostream.export REPO FOLDER`: exports a transformers model for its task."""

import argparse
import sys
from pathlib import Path

from hlostream.export._errors import ExportError, needs_extra


def _positive(text: str) -> int:
    number = int(text)
    if number < 1:
        raise argparse.ArgumentTypeError("expected a number from 1")
    return number


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m hlostream.export",
        description="Export a transformers model for its task, and check it against PyTorch.",
    )
    parser.add_argument("repo", help="a model on the Hugging Face hub, or a folder with one")
    parser.add_argument("folder", type=Path, help="where the program, weights and tokenizer go")
    parser.add_argument(
        "--model-class",
        metavar="NAME",
        help="the class to load, such as AutoModel (default: the one in the model's config)",
    )
    parser.add_argument(
        "--context",
        type=_positive,
        metavar="TOKENS",
        help="how many tokens a generation loop holds (default: 512, or the model's limit if less)",
    )
    parser.add_argument(
        "--image-size",
        type=_positive,
        nargs=2,
        metavar=("HEIGHT", "WIDTH"),
        help="the size of the images (default: what the model's processor makes of a square one)",
    )
    parser.add_argument(
        "--ignore",
        nargs="+",
        action="extend",
        default=[],
        metavar="SETTING",
        help="settings of the generation config to leave out, such as num_beams",
    )
    return parser.parse_args()


def main() -> None:
    options = _parse_arguments()
    try:
        with needs_extra("transformers"):
            from hlostream.export import _hub
        error = _hub.export_model(
            options.repo,
            options.folder,
            options.model_class,
            options.context,
            options.image_size,
            options.ignore,
        )
    except (ExportError, ModuleNotFoundError) as failure:
        sys.exit(f"error: {failure}")
    print(f"Saved {options.folder}. It differs from PyTorch by {error:.1e} of the results' size.")


if __name__ == "__main__":
    main()
