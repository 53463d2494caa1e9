"""Agreement between the processes of `jax.distributed`. With one process it costs nothing.

Whatever may fail in one process runs inside a gather, so that all of them raise together and none
is left waiting.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax

from linreg_jax.data.messages import counted, listed
from linreg_jax.data.notes import warn
from linreg_jax.sources import network
from linreg_jax.sources.identity import identities
from linreg_jax.sources.packets import pack, unpack

_FINE, _FAILED = b"+", b"!"


def is_distributed() -> bool:
    return network.process_count() > 1


def index() -> int:
    return jax.process_index() if is_distributed() else 0


def gather(function: Callable[[], Any]) -> list[Any]:
    """Give every process the result from each process. `packets` says what it may hold."""
    if not is_distributed():
        return [function()]
    return list(map(unpack, _gather_bytes(lambda: pack(function()))))


def together[Result](function: Callable[[], Result]) -> Result:
    """Give this process's own result, but raise in all if it fails in any."""
    results: list[Result] = []
    gather(lambda: results.append(function()))
    return results[0]


def share_of(paths: Sequence[Any]) -> Sequence[Any]:
    """Give each file to one process that names it. Each gets a run, which keeps the rows' order."""
    if len(paths) < 2 and not is_distributed():
        return paths
    keys = identities(paths, gather)
    me = index()
    holders: dict[str, dict[int, int]] = {}  # for each file, its place in each process's list
    for process, theirs in enumerate(keys):
        for place, key in enumerate(theirs):
            holders.setdefault(key or f"{process}:{place}", {}).setdefault(process, place)

    share, dealt = [], Counter[tuple[int, ...]]()
    totals = Counter(map(tuple, holders.values()))
    for places in holders.values():
        readers = tuple(places)
        dealt[readers] += 1
        if readers[(dealt[readers] - 1) * len(readers) // totals[readers]] == me:
            share.append(paths[places[me]])
    firsts = {places.get(me) for places in holders.values()}
    if repeats := [str(path) for place, path in enumerate(paths) if place not in firsts]:
        warn(
            [
                f"Left out {counted(len(repeats), 'file')} named more than once: "
                f"{listed(repeats)}. To count the rows again, join the files into one."
            ]
        )
    return share


def _gather_bytes(function: Callable[[], bytes]) -> list[bytes]:
    failure = None
    try:
        packet = _FINE + function()
    except Exception as error:
        failure, packet = error, _FAILED + str(error).encode(errors="replace")
    packets = network.exchange(packet)
    if failure is not None:
        raise failure
    for process, theirs in enumerate(packets):
        if theirs.startswith(_FAILED):
            raise ValueError(f"Process {process} failed: {theirs[1:].decode()}")
    return [theirs[1:] for theirs in packets]
