"""Refuse to use JAX in a forked process, where it would wait for threads that no longer exist."""

import os
import sys

_inherited_backend = False


def refuse_forked_jax() -> None:
    """Raise if this process was forked from one in which JAX had started."""
    if _inherited_backend:
        raise RuntimeError(
            "This process was forked after JAX had started, so JAX would hang here. Start workers "
            'with spawn: multiprocessing.get_context("spawn").Pool(), or for an executor '
            'mp_context=multiprocessing.get_context("spawn").'
        )


def _note_fork() -> None:
    global _inherited_backend
    # JAX's public ways to ask would start the backend.
    _inherited_backend = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
