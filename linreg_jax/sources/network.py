"""Carry bytes between the processes of `jax.distributed`, over TCP and through the first of them.

JAX's collectives compile for each size and give up on a late process, and its key-value store
cannot tell a late process from a dead one. A socket waits, and closes the moment its process ends.
"""

import atexit
import contextlib
import math
import os
import secrets
import selectors
import socket
import time

import jax
from jax._src import distributed, xla_bridge

_WAIT = "LINREG_JAX_WAIT_SECONDS"
_MAX_WAIT = 1_000_000
_GREETING_SECONDS = 30


def wait_limit() -> int:
    """Give the seconds for which a process waits for the others."""
    text = os.environ.get(_WAIT) or "3600"
    if not (text.isdecimal() and 1 <= int(text) <= _MAX_WAIT):
        raise ValueError(f"{_WAIT} is {text!r}. It takes a whole number from 1 to {_MAX_WAIT}.")
    return int(text)


def process_count() -> int:
    if not jax.distributed.is_initialized():
        return 1
    if not xla_bridge.backends_are_initialized():  # opening them waits for all, but only 2 minutes
        minutes = math.ceil(wait_limit() / 60)
        jax.config.update("jax_cpu_get_local_topology_timeout_minutes", minutes)
        jax.config.update("jax_cpu_get_global_topology_timeout_minutes", minutes + 1)
    return jax.process_count()


def exchange(packet: bytes) -> list[bytes]:
    """Give every process the packet of each, in their order."""
    try:
        return _relay(packet) if jax.process_index() == 0 else _ask(packet)
    except BaseException as error:
        _close()  # half an exchange leaves the processes out of step, so end it for all
        if isinstance(error, TimeoutError):
            raise ConnectionError(
                f"Another process has not answered in {wait_limit():,} s. Check that all make the "
                f"same calls, or allow longer with {_WAIT}."
            ) from error
        if isinstance(error, OSError | jax.errors.JaxRuntimeError):
            raise ConnectionError(
                f"Another process has stopped, or cannot be reached: {error}"
            ) from error
        raise


_links: dict[int, socket.socket] = {}
"""The first process has a link to each of the others, and they have one to the first."""


@atexit.register  # after JAX's own, and so run before it waits for the others to end too
def _close() -> None:
    for link in _links.values():
        link.close()


def _relay(packet: bytes) -> list[bytes]:
    packets, deadline = {0: packet}, time.monotonic() + wait_limit()
    with selectors.DefaultSelector() as selector:
        for process in range(1, jax.process_count()):
            selector.register(_link(process), selectors.EVENT_READ, process)
        while len(packets) < jax.process_count():
            if not (ready := selector.select(deadline - time.monotonic())):
                raise TimeoutError
            packets |= {key.data: _receive(_link(key.data)) for key, _ in ready}
    for receiver, link in _links.items():
        for sender in sorted(packets.keys() - {receiver}):
            _send(link, packets[sender])
    return [packets[process] for process in sorted(packets)]


def _ask(packet: bytes) -> list[bytes]:
    _send(link := _link(0), packet)
    me = jax.process_index()
    return [packet if process == me else _receive(link) for process in range(jax.process_count())]


def _link(process: int) -> socket.socket:
    if process not in _links:
        _links[process] = link = _connect(process) if process else _accept()
        link.settimeout(wait_limit())
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if _links[process].fileno() < 0:
        raise ConnectionError("an earlier exchange was cut short.")
    return _links[process]


def _accept() -> socket.socket:
    """Listen, on the interface that leads to the coordinator, until the first process calls."""
    state, greeting = distributed.global_state, secrets.token_hex()
    assert state.client is not None and state.coordinator_address is not None
    name, _, port = state.coordinator_address.rpartition(":")
    with socket.create_connection((name.strip("[]"), int(port))) as route:
        host, family = route.getsockname()[0], route.family
    with socket.create_server((host, 0), family=family) as server:
        server.settimeout(wait_limit())
        invitation = f"{host} {server.getsockname()[1]} {greeting}"
        state.client.key_value_set(f"linreg_jax/{jax.process_index()}", invitation)
        while True:
            link, _ = server.accept()
            link.settimeout(_GREETING_SECONDS)
            with contextlib.suppress(OSError):
                if _read(link, len(greeting)) == greeting.encode():
                    return link
            link.close()


def _connect(process: int) -> socket.socket:
    host, port, greeting = _invitation(process).split()
    try:
        link = socket.create_connection((host, int(port)), _GREETING_SECONDS)
    except OSError as error:
        raise ConnectionError(f"process {process} at {host}, port {port}: {error}.") from error
    link.sendall(greeting.encode())
    return link


def _invitation(process: int) -> str:
    client = distributed.global_state.client
    assert client is not None
    for _ in range(wait_limit()):  # a second at a time, since Ctrl-C cannot interrupt the call
        try:
            return client.blocking_key_value_get(f"linreg_jax/{process}", 1000)
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise
    raise TimeoutError


def _send(link: socket.socket, packet: bytes) -> None:
    link.sendall(len(packet).to_bytes(8) + packet)


def _receive(link: socket.socket) -> bytes:
    return _read(link, int.from_bytes(_read(link, 8)))


def _read(link: socket.socket, size: int) -> bytes:
    pieces = []
    while size:
        if not (piece := link.recv(min(size, 1 << 20))):
            raise ConnectionError("its connection has closed.")
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)
