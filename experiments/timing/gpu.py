"""The jobs on data that is already on JAX's default device, beside PyTorch on the same memory."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

import linreg_jax as lj
from experiments.timing.harness import Contest, Job
from experiments.timing.in_memory import sweep
from experiments.timing.inputs import scaled_rows, shape_name

_SHAPES = [(64_000_000, 8), (16_000_000, 32), (4_000_000, 128), (512_000, 1024)]


def jobs(size: float) -> list[Job]:
    found = []
    for m, n in _SHAPES:
        for dtype in ("float32", "float64"):
            for name, aim, contest in _CONTESTS:
                if contest is _pass and n > 32:
                    continue
                prepare = functools.partial(_prepared, contest, scaled_rows(m, size), n, dtype)
                found.append(Job(f"{name}, {shape_name(m, n)}, {dtype}", aim, prepare))
    return found


def _prepared(contest: Any, m: int, n: int, dtype: str) -> Contest:
    jax.config.update("jax_enable_x64", dtype == "float64")
    x_key, noise_key = jax.random.split(jax.random.key(0))
    x = jax.random.normal(x_key, (m, n), dtype)
    return contest(x, 3 + x.sum(axis=1) + jax.random.normal(noise_key, (m,), dtype))


def _lstsq(x: Any, y: Any) -> Contest:
    import torch

    a, b = torch.from_dlpack(x), torch.from_dlpack(y)[:, None]

    def peer() -> Any:
        return torch.linalg.lstsq(torch.cat([torch.ones_like(b), a], dim=1), b).solution[:, 0].cpu()

    return Contest(lambda: lj.fit(x, y).theta, {"torch.linalg.lstsq": peer}, tolerance=1e-3)


def _normal_equations(x: Any, y: Any) -> Contest:
    import torch

    a, b = torch.from_dlpack(x), torch.from_dlpack(y)

    def peer() -> Any:
        a_mean, b_mean = a.mean(dim=0), b.mean()
        centred = a - a_mean
        slopes = torch.linalg.solve(centred.T @ centred, centred.T @ (b - b_mean))
        return torch.cat([(b_mean - a_mean @ slopes)[None], slopes]).cpu()

    return Contest(lambda: lj.fit(x, y).theta, {"normal equations": peer}, tolerance=1e-3)


def _pass(x: Any, y: Any) -> Contest:
    read = jax.jit(lambda x, y: jnp.append(x.mean(axis=0), y.mean()))
    return Contest(lambda: lj.moments(x, y).mean, {"one read": lambda: read(x, y)}, tolerance=1e-3)


_CONTESTS = [
    ("fit against lstsq", 5, _lstsq),
    ("fit against normal equations", 2, _normal_equations),
    ("the pass against one read", 0.5, _pass),
    ("sweep", 50, functools.partial(sweep, place=jnp.asarray, dtype=None)),
]
