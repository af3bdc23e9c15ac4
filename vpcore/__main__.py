"""`python -m vpcore`, which is also what `torchrun -m vpcore` starts."""

from vpcore.cli import main

if __name__ == "__main__":
    main(prog_name="vpcore")
