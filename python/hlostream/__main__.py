"""The `hlostream` command."""

import signal
import sys

from hlostream import _native


def main() -> None:
    # The command handles Ctrl-C itself.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _native.run_command(["hlostream", *sys.argv[1:]])


if __name__ == "__main__":
    main()
