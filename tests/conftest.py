import os
from pathlib import Path

import hypothesis
import jax
import pytest

# The arrays here are so small that compiling is all the tests wait for.
quick = os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1") == "1"
jax.config.update("jax_disable_most_optimizations", quick)
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_rank_promotion", "raise")

hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of other people's data sets, which the project does not carry."""
    if not (folder := os.environ.get("LINREG_JAX_DATA")):
        pytest.skip("set LINREG_JAX_DATA to the folder of reference data")
    return Path(folder)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


@pytest.fixture
def small_batches(monkeypatch):
    """Make a small file go the way of a large one: many batches, and a guessed schema."""
    monkeypatch.setattr("linreg_jax.data.formats.text._BLOCK_BYTES", 256)
    monkeypatch.setattr("linreg_jax.data.formats.text._BYTES_PER_COLUMN", 16)
    monkeypatch.setattr("linreg_jax.data.formats.text._SAMPLE_LINES", 12)
    monkeypatch.setattr("linreg_jax.data.guessing.SAMPLE_CELLS", 20)


@pytest.fixture(params=["in memory", "by passes"])
def both_ways(request, monkeypatch):
    """Make small data go the way of large data too: a sample first, and few rows kept."""
    if request.param == "by passes":
        monkeypatch.setattr("linreg_jax.solvers.any_loss._MAX_SAMPLE_ROWS", 400)
        monkeypatch.setattr("linreg_jax.solvers.quantile.NEAR_ROWS", 200)
    return request.param
