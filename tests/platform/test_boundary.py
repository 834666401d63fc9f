"""What Windows or macOS lacks is used only inside engine/platform."""

import re

from tests.support import ROOT

NOT_EVERYWHERE = re.compile(
    r"^\s*(import|from) (fcntl|resource|termios|pwd|grp|msvcrt|_winapi)\b"
    r"|\bos\.(fork|killpg|setsid|setpgid|get\w*[ug]id|sched_\w+|memfd_create|posix_\w+|pread|pwrite|sysconf"
    r"|statvfs|fdatasync|fchmod|wait3|wait4|waitid|nice|uname|getloadavg|O_(CLOEXEC|DIRECTORY|NONBLOCK))\b"
    r"|\bsignal\.(SIG(?!INT|TERM|_)[A-Z0-9]+|setitimer|alarm|pthread_\w+)\b"
    r"|\b(AF_UNIX|pass_fds|clock_gettime|select\.e?poll)\b|[\"']/(proc|sys|dev/shm)/",
    re.MULTILINE,
)


def test_only_the_platform_folder_knows_the_system():
    found = {path: NOT_EVERYWHERE.search(path.read_text("utf-8")) for path in ROOT.glob("flowdet/**/*.py")}
    assert found[ROOT / "flowdet/platform/starter.py"]
    outside = {path: use[0] for path, use in found.items() if use and path.parent.name != "platform"}
    assert outside == {}
