"""The mathematics: arrays in, arrays out, and no I/O."""
