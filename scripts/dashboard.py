"""The same as `marl-support dashboard`."""

from marl_support.cli.main import main

if __name__ == "__main__":
    main("dashboard")
