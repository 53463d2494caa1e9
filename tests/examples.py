"""Run the examples on a page of the docs."""

import re
import shlex
from pathlib import Path

from experiments import houses
from linreg_jax.cli.app import app


def run_examples(page, folder, monkeypatch):
    """Run the page's Python, and its commands on the houses. Give how many blocks it has."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    Path("houses.csv").write_text(houses.as_csv())
    blocks, names = re.findall(r"(?sm)^```(python|sh)\n(.*?)^```", page.read_text("utf-8")), {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        for line in re.findall(r"(?m)^linreg-jax (.*houses.csv.*)", code.replace("\\\n", "")):
            assert app(shlex.split(line, comments=True), standalone_mode=False) is None
    return len(blocks)
