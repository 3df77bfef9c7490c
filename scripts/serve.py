"""The same as `marl-support serve`."""

from marl_support.cli.main import main

if __name__ == "__main__":
    main("serve")
