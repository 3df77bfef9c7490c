"""The same as `marl-support audit`."""

from marl_support.cli.main import main

if __name__ == "__main__":
    main("audit")
