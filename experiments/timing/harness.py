"""Run contenders in turn, check that they agree, and report the ratios."""

import dataclasses
import statistics
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments.results import Result, new_figure

_ROUNDS = 5
_SLOW_ROUNDS = 3
_SLOW_SECONDS = 2.0
_ROUND_SECONDS = 0.2
_PAUSE_SECONDS = 0.15


class Answer(NamedTuple):
    """The answer of a whole process, with the most memory that it held."""

    values: Any
    peak_bytes: int
    seconds: float | None = None
    """The time of the part that counts, if that is not the whole process."""


@dataclasses.dataclass
class Contest:
    """Calls that each return the same answer, as an array."""

    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    tolerance: float = 1e-6
    """On the largest gap between answers, relative to the largest entry."""
    peer_factor: float = 1.0
    """What the peers' times are multiplied by, where they take only a few of the steps."""
    floor: Callable[[], Any] | None = None
    """The least work that any method must do."""
    also: dict[str, Callable[[], Any]] = dataclasses.field(default_factory=dict)
    """Peers that are shown beside the others, though the aim was not set against them."""
    judged_by: Callable[[Any], Any] = lambda answer: answer
    """What must agree, such as J. It is not timed."""


class Job(NamedTuple):
    name: str
    aim: float | None
    prepare: Callable[[], Contest]


def compare(jobs: Sequence[Job]) -> Result:
    if not jobs:
        raise ValueError("No job has that in its name.")
    rows, ratios = [], []
    for job in jobs:
        with warnings.catch_warnings(action="ignore"):
            ratio, row = _measure(job)
        print(*row.values(), sep=" | ", file=sys.stderr)
        rows.append(row)
        ratios.append(ratio)
    return Result(rows, _figure(jobs, ratios))


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = jax.block_until_ready(call())
    seconds = answer.seconds if isinstance(answer, Answer) else None
    return seconds or time.perf_counter() - start, answer


def _round(call: Callable[[], Any]) -> float:
    """Give the median time of as many calls as fit in a round."""
    time.sleep(_PAUSE_SECONDS)  # BLAS threads spin on after a call, and would slow the next one
    times = [_timed(call)[0]]
    while sum(times) < _ROUND_SECONDS:
        times.append(_timed(call)[0])
    return statistics.median(times)


def _measure(job: Job) -> tuple[float, dict[str, Any]]:
    contest = job.prepare()
    jax.clear_caches()
    first, ours = _timed(contest.ours)
    trials, answers, wrong = {}, {}, []
    for name, call in (contest.peers | contest.also).items():
        seconds, answers[name] = _timed(call)
        if _gap(*map(contest.judged_by, (ours, answers[name]))) <= contest.tolerance:
            trials[name] = (
                seconds if seconds > _SLOW_SECONDS and name in contest.peers else _round(call)
            )
        else:
            wrong.append(name)
    if not (agreeing := [name for name in contest.peers if name in trials]):
        gaps = {name: _gap(ours, answer) for name, answer in answers.items()}
        raise ValueError(f"{job.name}: no peer agrees with our answer. The gaps are {gaps}.")
    peer = min(agreeing, key=trials.__getitem__)

    rounds = _ROUNDS if trials[peer] < _SLOW_SECONDS else _SLOW_ROUNDS
    pairs = [(_round(contest.ours), _round(contest.peers[peer])) for _ in range(rounds)]
    ratio = contest.peer_factor * statistics.median(theirs / mine for mine, theirs in pairs)
    mine, theirs = map(statistics.median, zip(*pairs, strict=True))
    remarks = [f"{name} gave another answer" for name in wrong]
    remarks += [
        f"{name}: {trials[name] / mine:.2f}×, {_peak(call, answers[name])}"
        for name, call in contest.also.items()
        if name in trials
    ]
    if contest.floor is not None:
        remarks.append(f"{mine / min(_round(contest.floor) for _ in range(3)):.2f}× the floor")
    peaks = _peak(contest.ours, ours), _peak(contest.peers[peer], answers[peer])
    return ratio, {
        "job": job.name,
        "ratio": f"{ratio:.3g}×" if ratio < 1000 else f"{ratio:,.0f}×",
        "aim": job.aim and f"{job.aim:g}×" + ", missed" * (ratio < job.aim),
        "ours": _duration(mine),
        "first call": _duration(first),
        "peer": f"{peer}, {_duration(theirs * contest.peer_factor)}",
        "memory, ours / peer": " / ".join(peaks),
        "remarks": "; ".join(remarks),
    }


def _gap(ours: Any, theirs: Any) -> float:
    a, b = (
        np.asarray(x.values if isinstance(x, Answer) else x, np.float64) for x in (ours, theirs)
    )
    return float(abs(a - b).max() / abs(b).max()) if a.shape == b.shape else np.inf


def _peak(call: Callable[[], Any], answer: Any) -> str:
    """Give a process's peak, or what a call allocates through NumPy. XLA's buffers are not seen."""
    if isinstance(answer, Answer):
        return f"{answer.peak_bytes / 1e6:,.0f} MB"
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:,.0f} MB" if peak >= 1e6 else "<1 MB"


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def _figure(jobs: Sequence[Job], ratios: Sequence[float]) -> Any:
    figure = new_figure(9, 1.2 + 0.25 * len(jobs))
    ax = figure.add_subplot(xscale="log", xlabel="the fastest peer's time ÷ ours")
    places, speeds = -np.arange(len(jobs)), np.array(ratios)
    ax.barh(
        places, speeds - 1, left=1, color=np.where(speeds >= 1, "#1f5f8b", "#c8472b"), height=0.65
    )
    ax.plot([job.aim or np.nan for job in jobs], places, "k|", markersize=11, label="aim")
    for place, speed, job in zip(places.tolist(), speeds, jobs, strict=True):
        text = f"{speed:.2g}×" if speed < 10 else f"{speed:,.0f}×"
        ax.text(1.1 * max(speed, job.aim or 1, 1), place, text, va="center", fontsize=8)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set_yticks(places, [job.name for job in jobs], fontsize=8)
    ax.set(xlim=(min(0.5, speeds.min() / 1.5), 2.5 * speeds.max()), ylim=(-len(jobs), 1))
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="lower right")
    return figure
