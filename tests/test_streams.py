"""The same answer from chunks, files, memory maps and merged moments."""

import pickle
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linreg_jax as lj
from linreg_jax.core import passes
from linreg_jax.core.arrays import Rows
from linreg_jax.data.formats.text import TextFile
from linreg_jax.sources import shuffling
from linreg_jax.sources.dispatch import open_source
from linreg_jax.sources.source import joined
from linreg_jax.sources.tables import Tables
from tests.oracles import lstsq, problem

X, Y = problem(150_000)


@pytest.fixture(autouse=True)
def nothing_kept(monkeypatch):
    monkeypatch.setattr("linreg_jax.sources.arrays.KEPT_BYTES", 0)


def batches(x, y, size=10_000):
    return ((x[i : i + size], y[i : i + size]) for i in range(0, len(x), size))


@pytest.mark.parametrize("size", [37, 4096, 10**6])
def test_sorted_data_that_drifts_in_any_chunks(size):
    x = X + np.c_[1.7e9 + np.arange(len(X)), np.zeros((len(X), 2))]
    expected = lstsq(x - [1.7e9, 0, 0], Y)[1:]
    assert_allclose(lj.fit(batches(x, Y, size)).theta[1:], expected, rtol=1e-9)
    assert_allclose(lj.fit(batches(x[::-1], Y[::-1], size)).theta[1:], expected, rtol=1e-9)


def test_powers_of_sorted_data():
    x = np.linspace(0, 1, 600_000)
    y = np.sin(9 * x) + np.resize(Y, len(x))
    expected = np.polynomial.Polynomial.fit(x, y, 9).convert().coef
    assert_allclose(lj.fit(lambda: batches(x, y), degree=9).theta, expected, rtol=1e-7)


def test_a_stream_may_refill_its_buffer():
    def refilling():
        x, y = np.empty((1000, 3)), np.empty(1000)
        for x[:], y[:] in batches(X, Y, 1000):
            yield x, y

    assert_allclose(lj.fit(refilling()).theta, lstsq(X, Y))


def test_a_stream_that_can_be_read_only_once_says_when_that_is_not_enough():
    copied = np.c_[X, X[:, 0]]
    with pytest.raises(ValueError, match='"x4" is so nearly.*only once'):
        lj.fit(batches(copied, Y))
    with pytest.raises(ValueError, match="Robust errors need a second pass"):
        lj.fit(batches(X, Y), robust=True)
    spent = batches(copied, Y)
    with pytest.raises(ValueError, match="gave 0 rows after 150,000"):
        lj.fit(lambda: spent)
    assert "one pass cannot measure" in lj.fit(batches(X, X.sum(axis=1))).why_no_uncertainty
    assert_allclose(lj.fit(lambda: batches(copied, Y)).theta, [*lstsq(X, Y), 0])
    assert_allclose(lj.fit(batches(copied, Y), l2=0.1).theta, lj.fit(copied, Y, l2=0.1).theta)


def test_a_bad_batch_is_named():
    with pytest.raises(ValueError, match="Batch 1: it has 2 features"):
        lj.fit([(X[:9], Y[:9]), (X[:9, :2], Y[:9])])
    with pytest.raises(ValueError, match="y has NaN in row 149999"):
        lj.fit(batches(X, np.append(Y[1:], np.nan)))


def test_memory_does_not_grow_with_the_rows():
    def peak(copies):
        tracemalloc.start()
        assert lj.fit((X, Y) for _ in range(copies)).rows == copies * len(X)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(60) < 1.5 * peak(10)


def test_a_memory_map(tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert_allclose(lj.fit(np.load(tmp_path / "x.npy", mmap_mode="r"), Y).theta, lstsq(X, Y))


FRAME = pd.DataFrame({"x": X[:300, 0], "g": list("bc") * 140 + ["a"] * 20, "y": Y[:300]})
THETA = lstsq(np.c_[X[:300, 0], FRAME["g"] == "b", FRAME["g"] == "c"], Y[:300])


@pytest.fixture
def files(write):
    return [write(FRAME[i : i + 100].to_csv(index=False), f"{i}.csv") for i in (0, 100, 200)]


def test_a_level_that_first_appears_in_the_last_file(files, small_batches):
    assert_allclose(lj.fit(files, "y").theta, THETA)
    assert_allclose(lj.cross_validate(files, "y").errors, lj.cross_validate(FRAME, "y").errors)
    assert_allclose(lj.solve(*lj.equivalent_rows(files, "y", scaling="none")), THETA, rtol=1e-4)


def test_an_ordinary_large_file_is_read_once(write, small_batches, monkeypatch):
    monkeypatch.setattr("linreg_jax.solvers.refinement.SMALL_CELLS", 0)
    rows, original = [], TextFile.batches

    def counted(*arguments):
        for batch in original(*arguments):
            rows.append(len(batch["y"]))
            yield batch

    monkeypatch.setattr(TextFile, "batches", counted)
    lj.fit(write(pd.DataFrame({"x": X[:5000, 0], "y": Y[:5000]}).to_csv(index=False)), "y")
    assert 5000 <= sum(rows) < 6000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,g,y\n1,b,2\n3,b,4\n5,b,6\n7,", "row 5"),
        ("x,h,y\n1,b,2\n", 'no column "g"'),
        ("x,g,y,z\n1,b,2,3\n", '"z"'),
    ],
)
def test_a_truncated_or_mismatched_file_is_named(files, write, content, message, small_batches):
    with pytest.raises(ValueError, match=f"odd.csv.*{message}"):
        lj.fit([*files, write(content, "odd.csv")], "y")


def test_moments_add_new_data_to_a_fit(tmp_path):
    model = lj.fit(FRAME[100:], "y")
    more = pickle.loads(pickle.dumps(lj.moments(FRAME[:100], like=model)))
    updated, whole = lj.fit(model.moments + more), lj.fit(FRAME, "y")
    assert_allclose(updated.theta, THETA)
    assert_allclose(updated.stderr, whole.stderr)
    assert_allclose(updated.predict(FRAME), whole.predict(FRAME))
    with pytest.raises(ValueError, match="different columns, levels"):
        model.moments + lj.moments(FRAME[:100], "y")


def test_moments_of_powers():
    first = lj.moments(X[:500], Y[:500], degree=2)
    merged = first + lj.moments(X[500:900], Y[500:900], like=first)
    assert_allclose(lj.fit(merged).theta, lj.fit(X[:900], Y[:900], degree=2).theta)
    for keywords in {"intercept": False}, {"l2": 0.1}:
        with pytest.raises(ValueError, match="centred powers"):
            lj.fit(merged, **keywords)


def test_like_heeds_the_weights_and_checks_the_target():
    model, more = lj.fit(FRAME, "y"), FRAME.assign(w=3.0)
    assert lj.moments(more, like=model, weights="w").weight == 900
    with pytest.raises(ValueError, match="like has the target"):
        lj.moments(more, "w", like=model)
    assert len(lj.fit(FRAME, "y", weights=np.ones(300)).sample(FRAME).x) == 300


@pytest.mark.parametrize("change", ["drawn afresh", "targets shuffled", "one value"])
def test_passes_that_disagree_are_refused(change):
    random = np.random.default_rng(0)

    def afresh():
        x, y = X.copy(), Y
        if change == "one value":
            x[-1, 2] = random.normal()
        y = random.permutation(y) if change == "targets shuffled" else y
        return batches(x, y + random.normal() * (change == "drawn afresh"))

    with pytest.raises(ValueError, match="passes disagree: it gave other values"):
        lj.fit(afresh, robust=True)


def test_passes_may_give_the_same_rows_in_another_order():
    def shuffled():
        order = random.permutation(len(X))
        return batches(X[order], Y[order])

    random = np.random.default_rng(0)
    assert_allclose(lj.fit(shuffled, robust=True).stderr, lj.fit(X, Y, robust=True).stderr)


@pytest.mark.parametrize("rows", [slice(0, 290), slice(10, 290), slice(0, 0)])
def test_a_file_that_changes_between_passes_is_refused(rows, write, small_batches, monkeypatch):
    path, confirm = write(FRAME[:280].to_csv(index=False)), Tables.confirm_schema

    def replaced(source):
        write(FRAME[rows].assign(g=FRAME["g"].replace("a", "b")).to_csv(index=False))
        return confirm(source)

    monkeypatch.setattr(Tables, "confirm_schema", replaced)
    with pytest.raises(ValueError, match="passes disagree"):
        lj.fit(path, "y", robust=True)


def test_an_interrupted_pass_stops_on_every_thread(monkeypatch):
    monkeypatch.setattr("linreg_jax.core.threads.cores", lambda: 2)
    monkeypatch.setattr(passes, "block_rows", lambda _: 10)
    blocks = []

    def interrupted(block):
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        blocks.append(time.sleep(0.001))

    with pytest.raises(KeyboardInterrupt):
        passes.host_sums(Rows(X, Y[:, None]), passes.Pass().into(interrupted))
    assert len(blocks) < len(X) / 10 / 2 / 2


@pytest.mark.parametrize("loss", [lj.Huber(), lj.Quantile(0.9)], ids=str)
def test_a_loss_from_a_sorted_stream_or_files_is_that_of_the_array(loss, files, small_batches):
    order, solver = np.argsort(Y), lj.Descent(loss=loss)
    streamed = lj.fit(lambda: batches(X[order], Y[order]), solver=solver)
    assert_allclose(streamed.theta, lj.fit(X, Y, solver=solver).theta, atol=2e-6)
    from_files, from_frame = (lj.fit(table, "y", solver=solver) for table in (files, FRAME))
    assert_allclose(from_files.history.costs[-1], from_frame.history.costs[-1])


@pytest.mark.parametrize("solver", [lj.Descent(loss=lj.Huber()), lj.Descent(batch_size=9)])
def test_passes_over_a_stream_that_can_be_read_only_once_are_refused_at_once(solver):
    with pytest.raises(ValueError, match="only once. Pass a function"):
        lj.fit(((X, Y) for _ in range(10**9)), solver=solver)


@pytest.mark.parametrize(
    ("solver", "y"),
    [
        (lj.Descent(loss=lj.Huber()), Y),
        (lj.Descent(loss=lj.Quantile(0.5)), Y),
        (lj.Descent(loss=lj.Quantile(0.5)), Y * (np.arange(len(Y)) % 4 == 0)),
        (lj.Descent(0.01, 50, batch_size=64), Y),
    ],
    ids=["huber", "quantile", "mostly zeros", "batches"],
)
def test_memory_is_flat_in_the_rows_under_any_loss(solver, y, monkeypatch):
    monkeypatch.setattr(shuffling, "WINDOW_VALUES", 200_000)

    def peak(copies):
        tracemalloc.start()
        lj.fit(lambda: ((X[:50_000] + i / 99, y[:50_000]) for i in range(copies)), solver=solver)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(30) < 1.5 * max(peak(8), 30e6)


@pytest.mark.parametrize("form", ["array", "stream"])
def test_each_epoch_of_sorted_rows_has_every_row_once_in_mixed_batches(form, monkeypatch):
    monkeypatch.setattr(shuffling, "WINDOW_VALUES", 3000)
    x = np.arange(9990.0)
    source = open_source(*((x, x) if form == "array" else (lambda: batches(x, x, 700), None)), {})
    stacks = shuffling.batches(source, len(x), size=100, most=10, seed=0)
    for _ in range(2):
        epoch = joined([next(stacks) for _ in range(10)])
        assert sorted(epoch.x[epoch.weights > 0, 0]) == list(x)
        assert abs(epoch.x.mean(axis=1) - x.mean()).max() < 4.5 * x.std() / 10
        assert_allclose(epoch.weights.sum(axis=1).mean(), 1)


@pytest.mark.parametrize("loss", [None, lj.Huber()], ids=str)
def test_mini_batches_from_a_sorted_stream_reach_the_fit(loss, monkeypatch):
    monkeypatch.setattr(shuffling, "WINDOW_VALUES", 100_000)
    order, solver = np.argsort(Y), lj.Descent(0.02, 2000, batch_size=256, loss=loss)
    model = lj.fit(lambda: batches(X[order], Y[order]), solver=solver)
    assert_allclose(model.theta, lstsq(X, Y), atol=0.02)
    assert model.history.method == "plain descent on batches of 256"
