"""An exception in a node, in words for its user."""

import errno
import traceback
from pathlib import Path

from flowdet.errors import FlowdetError


def explain(error: BaseException) -> str:
    """One line for what is not a bug in the node; otherwise the node's own traceback."""
    if isinstance(error, FlowdetError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"out of memory: {str(error) or 'an allocation failed'}. Free some, or use fewer replicas."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"cannot write {error.filename or 'its file'}: {error.strerror}. Make room, then use --resume."
    summary = traceback.TracebackException.from_exception(error)
    if isinstance(error, BrokenPipeError) and summary.stack and "print(" in (summary.stack[-1].line or ""):
        return "the pipe that it prints to was closed. Send the output to a file instead."
    ours = (str(Path(__file__).parent), str(Path(__file__).parents[2] / "node"))
    while summary.stack and summary.stack[0].filename.startswith(ours):
        del summary.stack[0]
    advice = ""
    if "read-only" in str(error) or "readonly" in str(error):
        advice = (
            "\nInputs, and outputs already sent, are read-only. Write to a .copy() or to frame.empty(...)."
        )
    return f"{type(error).__name__}: {error}{advice}\n{''.join(summary.format()).rstrip()}"
