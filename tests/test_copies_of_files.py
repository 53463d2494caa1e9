"""A file counts once, by whatever paths it is named."""

import os
import shutil

import pytest

import linreg_jax as lj
from linreg_jax.sources import hosts, identity

ROWS = "1,2\n2,5\n3,5\n" * 4000


def test_one_file_by_many_paths_counts_once(write, tmp_path):
    path = write("x,y\n" + ROWS)
    (tmp_path / "link").symlink_to(path)
    paths = [path, os.path.relpath(path), tmp_path / "link", shutil.copy(path, tmp_path / "copy")]
    with pytest.warns(lj.FitWarning, match="Left out 2 files"):
        assert lj.fit(paths, "y", solver=lj.Exact()).rows == 24_000  # the copy is a file of its own


def test_files_that_differ_only_in_the_middle_or_in_their_partition_are_kept(write, tmp_path):
    paths = []
    for folder, middle in ("a", 7), ("b", 8), ("year=1", 7), ("year=2", 7):
        (tmp_path / folder).mkdir()
        paths.append(write(f"x,y\n{ROWS * 2}4,{middle}\n{ROWS * 2}", f"{folder}/part.csv"))
    assert hosts.share_of(paths) == paths


def test_no_file_is_read_whole_unless_it_has_a_twin(write, monkeypatch):
    monkeypatch.setattr(identity, "_digest", pytest.fail)
    one, other = write(ROWS + "1,1\n", "one"), write(ROWS + "1,2\n", "other")
    assert hosts.share_of([one, other, one]) == [one, other]


@pytest.mark.parametrize(
    ("named", "shares"),
    [
        (["abc", "cba"], ["ab", "c"]),
        (["ab", "c"], ["ab", "c"]),
        (["abc", "bd", ""], ["abc", "d", ""]),
    ],
)
def test_each_file_goes_to_one_process_that_names_it(named, shares, monkeypatch):
    monkeypatch.setattr(hosts, "is_distributed", lambda: True)
    monkeypatch.setattr(hosts, "identities", lambda *_: named)
    for process, share in enumerate(shares):
        monkeypatch.setattr("jax.process_index", lambda process=process: process)
        assert hosts.share_of(named[process]) == list(share)
