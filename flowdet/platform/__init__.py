"""All that differs by operating system. It imports no other part of flowdet, so any layer may use it.

                    Linux                        the portable path: Windows and macOS
    starter         forked workers               spawned workers
    shared_memory   one nameless file            named segments
    endpoint        a socket in a private folder loopback TCP, encrypted
    counters        /proc                        psutil

`machine`, `disk` and `signals` ask each system in its own way. The modules are light to import, since the
launcher starts before the graph is read.
"""

import os
import sys


def portable() -> bool:
    """FLOWDET_PORTABLE=1 takes the portable path on Linux too, to test it."""
    return sys.platform != "linux" or os.environ.get("FLOWDET_PORTABLE") == "1"
