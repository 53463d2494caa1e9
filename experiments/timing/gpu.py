"""The jobs on data that is already on JAX's default device, beside PyTorch on the same memory."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.experimental import sparse

import linreg_jax as lj
from experiments.timing.harness import Contest, Job
from experiments.timing.in_memory import sweep
from experiments.timing.inputs import scaled_rows, shape_name

_SHAPES = [(64_000_000, 8), (16_000_000, 32), (4_000_000, 128), (512_000, 1024)]
_LBFGS_STEPS = 20


def jobs(size: float) -> list[Job]:
    found = []
    for m, n in _SHAPES:
        for dtype in ("float32", "float64"):
            for name, aim, contest in _CONTESTS:
                if contest is _pass and n > 32:
                    continue
                prepare = functools.partial(_prepared, contest, scaled_rows(m, size), n, dtype)
                found.append(Job(f"{name}, {shape_name(m, n)}, {dtype}", aim, prepare))
    for name, (contest, m, n) in _JAX_CONTESTS.items():
        prepare = functools.partial(_prepared, contest, scaled_rows(m, size), n, "float32")
        found.append(Job(f"{name}, {shape_name(m, n)}, float32", None, prepare))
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


def _sparse(values: Any, y: Any) -> Contest:
    """Scatter each row's values over many columns, and take ∇J: one x·θ and one xᵀ·r."""
    (m, per_row), n = values.shape, len(values) // 4
    columns = jax.random.randint(jax.random.key(1), (values.size,), 0, n)
    places = jnp.stack([jnp.repeat(jnp.arange(m), per_row), columns], axis=1)
    x, theta = sparse.BCOO((values.ravel(), places), shape=(m, n)), jnp.cos(jnp.arange(n + 1.0))
    ours = jax.jit(jax.grad(lj.cost))
    peer = jax.jit(jax.grad(lambda theta, x, y: optax.l2_loss(theta[0] + x @ theta[1:], y).mean()))
    return Contest(lambda: ours(theta, x, y), {"BCOO's products": lambda: peer(theta, x, y)}, 1e-3)


def _other_loss(loss: Any, x: Any, y: Any) -> Contest:
    """Fit where the rows are, beside L-BFGS on the same rows. It is J that must agree."""

    def cost(theta: Any, x: Any, y: Any) -> Any:
        return loss(theta[0] + jnp.matmul(x, theta[1:], precision="highest"), y).mean()

    @jax.jit
    def peer(x: Any, y: Any) -> Any:
        optimizer, of_theta = optax.lbfgs(), functools.partial(cost, x=x, y=y)

        def step(_: int, state: Any) -> Any:
            theta, memory = state
            value, grad = optax.value_and_grad_from_state(of_theta)(theta, state=memory)
            update, memory = optimizer.update(
                grad, memory, theta, value=value, grad=grad, value_fn=of_theta
            )
            return theta + update, memory

        start = jnp.zeros(x.shape[1] + 1, x.dtype)
        return jax.lax.fori_loop(0, _LBFGS_STEPS, step, (start, optimizer.init(start)))[0]

    return Contest(
        lambda: lj.fit(x, y, solver=lj.Descent(loss=loss)).theta,
        {f"{_LBFGS_STEPS} steps of optax.lbfgs": lambda: peer(x, y)},
        tolerance=1e-4,
        judged_by=lambda theta: cost(jnp.asarray(theta, x.dtype), x, y),
    )


_JAX_CONTESTS = {
    "sparse gradient, non-zeros": (_sparse, 4_000_000, 32),
    "fit, Huber": (functools.partial(_other_loss, lj.Huber(1.0)), 16_000_000, 32),
    "fit, quantile 0.9": (functools.partial(_other_loss, lj.Quantile(0.9)), 16_000_000, 32),
}
"""Their peers are written in JAX, so they need no PyTorch."""
_CONTESTS = [
    ("fit against lstsq", 5, _lstsq),
    ("fit against normal equations", 2, _normal_equations),
    ("the pass against one read", 0.5, _pass),
    ("sweep", 50, functools.partial(sweep, place=jnp.asarray, dtype=None)),
]
