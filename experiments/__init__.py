"""Studies of gradient descent, and the benchmark. Run `python -m experiments --help`."""
