"""The same as `marl-support play`."""

from marl_support.cli.main import main

if __name__ == "__main__":
    main("play")
