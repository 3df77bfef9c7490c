"""The same as `marl-support evaluate`."""

from marl_support.cli.main import main

if __name__ == "__main__":
    main("evaluate")
