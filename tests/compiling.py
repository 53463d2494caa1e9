"""A fixture for tests whose arrays are so small that compiling is all they wait for."""

import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def unoptimised():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
