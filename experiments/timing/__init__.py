"""Time the public calls beside their peers."""

import tempfile
from pathlib import Path

from experiments.results import Result
from experiments.timing import (
    gpu,
    harness,
    in_memory,
    losses,
    processes,
    research,
    selection,
    sparse,
)


def run(name: str, only: str, size: float) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        if name == "scale":
            return processes.scale(Path(folder), size)
        jobs = gpu.jobs(size)
        if name == "benchmark":
            jobs = [
                *in_memory.jobs(size),
                *losses.jobs(Path(folder), size),
                *selection.jobs(size),
                *research.jobs(size),
                *sparse.jobs(Path(folder), size),
                *processes.jobs(Path(folder), size),
            ]
        return harness.compare([job for job in jobs if only in job.name])
