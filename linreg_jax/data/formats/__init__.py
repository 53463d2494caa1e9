"""Each kind of file or frame, as a `Fragment` that gives Arrow columns."""
