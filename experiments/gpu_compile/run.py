"""Compile a config's training step and beam search for H100s, on a machine without a GPU.

    T2T_DATA=... python -m experiments.gpu_compile.run base [KEY=VALUE ...] --devices 8 --hlo FILE

Nothing is run. Memory, kernels, traffic and collectives are facts about the compiled programs, and
their times are a model. Sentences are as long as WMT14's. The first use installs the compiler.
"""

import argparse
import sys
from pathlib import Path

import t2t
from experiments.gpu_compile import environment


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("config", help="A preset's name, or a YAML file.")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--devices", type=int, choices=range(1, 9), default=8, metavar="N")
    parser.add_argument(
        "--hlo", type=Path, help="Write the scheduled HLO of the most common batch shape's step."
    )
    parser.add_argument("--search-hlo", type=Path, help="Write the scheduled HLO of the search.")
    parser.add_argument(
        "--all",
        action="store_true",
        help="Compile every batch shape, and all else that a run compiles before its first step.",
    )
    arguments = parser.parse_intermixed_args()
    try:
        config = t2t.load_config(arguments.config, *arguments.overrides)
        environment.enter()

        from experiments.gpu_compile.table import print_table  # JAX must be the environment's.

        print_table(config, arguments.devices, arguments.all, arguments.hlo, arguments.search_hlo)
    except (t2t.UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
