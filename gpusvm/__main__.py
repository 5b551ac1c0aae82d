"""`python -m gpusvm`, which is the `gpusvm` command."""

from gpusvm.cli import start

if __name__ == "__main__":
    start()
