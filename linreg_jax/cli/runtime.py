"""Start the numerical libraries for one command."""

import os

from linreg_jax.cli import console


def start() -> None:
    """Join the other processes, if the environment names a coordinator."""
    if "JAX_COORDINATOR_ADDRESS" not in os.environ:
        return
    import jax

    count, number = (os.environ.get(name) for name in ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID"))
    if count is None or number is None:  # JAX finds both under Slurm, Open MPI and on TPU pods
        jax.distributed.initialize()
    else:
        jax.distributed.initialize(
            num_processes=int(count), process_id=int(number), cluster_detection_method="deactivate"
        )
    console.speaks = jax.process_index() == 0
