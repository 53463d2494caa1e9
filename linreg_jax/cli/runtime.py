"""Set up the process for one command, and end it."""

import atexit
import gc
import os
import signal
import sys
import threading
from typing import Any, NoReturn

from linreg_jax.cli import console, launch

_STOPS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
_GRACE_SECONDS = 2


class _WithoutPandas:
    """pyarrow loads pandas wherever it is installed, though no command needs it."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The command line runs without pandas.", name=name)


def trim_start_up() -> None:
    """Loading libraries is most of a small fit, and collecting their garbage much of the rest."""
    sys.meta_path.insert(0, _WithoutPandas())
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)


def unwind_on_signals() -> None:
    """Turn each request to stop into an exception, so that drafts and copies are removed."""

    def stop(number: int, _: object) -> None:
        if not isinstance(sys.exception(), SystemExit):  # a closing terminal sends SIGHUP twice
            sys.exit(128 + number)

    _on_stop(stop)


def _on_stop(handler: Any) -> None:
    if threading.current_thread() is threading.main_thread():
        for number in _STOPS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, handler)


def use_cpu_only() -> None:
    """Files are fitted on the CPU, yet JAX would open every accelerator, and fail on a busy one."""
    os.environ.pop("JAX_PLATFORM_NAME", None)
    import jax

    jax.config.update("jax_platforms", "cpu")


def start_jax() -> None:
    """Start on the CPU, and join the other processes if the environment names a coordinator."""
    use_cpu_only()
    if (place := launch.from_environment()) is None:
        return
    import jax

    from linreg_jax.sources import network

    jax.config.update("jax_enable_preemption_service", False)  # which would swallow SIGTERM
    jax.config.update("jax_cpu_collectives_implementation", None)  # which would open more ports
    _on_stop(signal.SIG_DFL)  # no handler can run while JAX waits, and nothing is written yet
    jax.distributed.initialize(
        *place, cluster_detection_method="deactivate", initialization_timeout=network.wait_limit()
    )
    wait_for_all()
    unwind_on_signals()
    console.speaks = jax.process_index() == 0


def wait_for_all() -> None:
    if "jax" in sys.modules:
        from linreg_jax.sources import hosts

        hosts.together(lambda: None)


def leave(status: str | int | None) -> NoReturn:
    """Exit. After a failure, wait only a moment for other processes, which may be busy or dead."""
    if status and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        gc.collect()  # a pipe's copy goes with the last reference to it
        timer = threading.Timer(_GRACE_SECONDS, os._exit, [status])
        timer.daemon = True
        timer.start()
    sys.exit(status)
