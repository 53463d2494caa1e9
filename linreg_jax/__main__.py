"""`python -m linreg_jax` is the command line."""

from linreg_jax.cli import main

if __name__ == "__main__":
    main()
