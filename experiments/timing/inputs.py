"""Seeded data for the timings."""

import numpy as np


def problem(
    rows: int, features: int, targets: int | None = None, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Draw independent normal features, and noisy linear targets."""
    random, shape = np.random.default_rng(seed), () if targets is None else (targets,)
    x = random.standard_normal((rows, features))
    slopes = np.random.default_rng(features).standard_normal((features, *shape))
    return x, 3 + x @ slopes + random.standard_normal((rows, *shape))


def scaled_rows(rows: int, size: float) -> int:
    """Scale a count of rows for a quick trial, leaving small data as it is."""
    return max(min(rows, 2000), int(rows * size))


def shape_name(rows: int, features: int) -> str:
    count = (
        f"{rows // 10**6}M" if rows >= 10**6 else f"{rows // 1000}k" if rows >= 5e4 else f"{rows:,}"
    )
    return f"{count} × {features:,}"
