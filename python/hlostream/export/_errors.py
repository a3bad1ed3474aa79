"""How exporting fails."""

from collections.abc import Iterator
from contextlib import contextmanager

# PyTorch follows its first lines with pages of advice. The exception's cause keeps them.
_MOST_LINES = 4


class ExportError(RuntimeError):
    """A model cannot be exported. The message names the op or the step."""


@contextmanager
def step(doing: str) -> Iterator[None]:
    """Turns whatever a framework raises into an error that says what was being done."""
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        lines = [line for line in str(error).splitlines() if line.strip()]
        summary = "\n".join(lines[:_MOST_LINES])
        raise ExportError(f"{doing} failed: {type(error).__name__}: {summary}") from error


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Says what to install if an import fails."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"exporting needs {error.name}: install hlostream with the extra [{extra}]"
        raise ModuleNotFoundError(advice, name=error.name) from error
