"""python -m experiments NAME [FILE --target COL]"""

import argparse
import sys
from pathlib import Path

import jax

from experiments import houses, studies
from experiments.results import Data


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m experiments", description="Run a study, which writes a table and a figure."
    )
    parser.add_argument("name", choices=[*studies.STUDIES, "benchmark", "scale", "gpu"])
    parser.add_argument("file", nargs="?", help="a table; by default the synthetic houses")
    parser.add_argument("--target", metavar="COL")
    parser.add_argument("--feature", metavar="EXPR", action="append")
    parser.add_argument("--out", type=Path, default=Path("results"), help="default: results")
    parser.add_argument("--only", metavar="TEXT", default="", help="time the jobs that name this")
    parser.add_argument("--size", type=float, default=1.0, help="scale the timed data by this")
    options = parser.parse_args(arguments)
    if options.file and not options.target:
        parser.error("a file needs --target")

    try:
        if options.name in studies.STUDIES:
            data = Data(options.file or houses.TABLE, options.target or "price", options.feature)
            with jax.enable_x64(True):
                result = studies.STUDIES[options.name](data)
        elif options.file:
            parser.error(f"{options.name} makes its own data")
        else:
            from experiments import timing

            result = timing.run(options.name, options.only, options.size)
        result.write(options.out, options.name)
    except (ValueError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
