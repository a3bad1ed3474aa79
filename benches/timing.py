"""Medians of a peer's calls, and of the command's runs."""

from __future__ import annotations

import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path


def median_us(work: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def command_us(runner: str, job: list[str | Path], seconds: float) -> float:
    """`job` is a program, its inputs and any options."""
    report = subprocess.check_output([runner, "bench", *job, "--seconds", str(seconds), "--json"])
    return float(json.loads(report)["median_us"])


def in_turns(sides: list[Callable[[], float]], rounds: int = 3) -> list[float]:
    """Each side's least time."""
    times = [[side() for side in sides] for _ in range(rounds)]
    return [min(own) for own in zip(*times, strict=True)]
