"""Reading the text files that users bring. An encoding is never guessed, as a wrong guess gives no error."""

import json
import os
import re
from pathlib import Path
from typing import Any

from flowdet.errors import FlowdetError

MAX_BYTES = 2**31
# The encoding that an XML file declares. UTF names are skipped: a file whose declaration matches as ASCII
# is not UTF-16, even if it says so.
_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf)([\w.-]+)""", re.IGNORECASE)


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """A file's text: UTF-8, or what its byte order mark or XML declaration says. Lines end in "\\n"."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            if size > limit or len(data := file.read(size or limit + 1)) > limit:
                raise FlowdetError(f"{path} may be {limit / 2**20:,g} MiB at most. Is this the right file?")
    except OSError as error:
        raise FlowdetError(f"{path} cannot be read: {error.strerror}.") from None
    encoding = declared[1].decode() if (declared := _XML_ENCODING.match(data)) else json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FlowdetError(
            f"{path}:{line}: this is not {encoding.upper().removesuffix('-SIG')} text."
            " Save the file with the encoding UTF-8."
        ) from None
    except (LookupError, UnicodeError):
        raise FlowdetError(f'{path}:1: the encoding "{encoding:.40}" is unknown. Declare UTF-8.') from None
    if "\0" in text:
        raise FlowdetError(f"{path} is not a text file.")
    # Files joined with cat or copy have byte order marks inside, and Ctrl-Z at the end.
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Each line's number and stripped text, without blank lines and those that start with #, % or ```."""
    lines = (line.strip() for line in read_text(path).split("\n"))
    return [
        (number, line)
        for number, line in enumerate(lines, 1)
        if line and not line.startswith(("#", "%", "```"))
    ]


def read_json(path: Path, limit: int = MAX_BYTES, **options: Any) -> Any:
    """`options` are those of json.loads."""
    try:
        return json.loads(read_text(path, limit), strict=False, **options)
    except json.JSONDecodeError as error:
        found = error.doc[max(0, error.pos - 20) : error.pos + 20]
        cause = f"{error.msg}, near {found!r}" if found.strip() else "it is empty or cut short"
        raise FlowdetError(f"{path}:{error.lineno}: this is not valid JSON: {cause}.") from None
    except (ValueError, RecursionError):
        raise FlowdetError(f"{path} is nested too deeply, or holds a number that is too long.") from None


def as_path(text: str) -> str:
    """A path from a text file, perhaps written on Windows, as this system spells it in any locale."""
    return os.path.expanduser(os.fsdecode(text.replace("\\", "/").encode(errors="replace")))


def some(names: list[str], most: int = 20) -> str:
    """A list for a message, cut to a length that can be read."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
