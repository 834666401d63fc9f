"""Errors that are the user's to fix. They are shown as a message, never as a traceback."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any


class FlowdetError(Exception):
    """Says where, what, and what to do."""


class OptionError(FlowdetError):
    """One option of a node is wrong, so the message can point at the line that set it.

    In an option of many lines, `within` leads to the one at fault, by keys and list positions.
    """

    def __init__(self, option: str, message: str, within: Sequence[str | int] = ()) -> None:
        super().__init__(option, message)
        self.option = option
        self.message = message
        self.within = within

    def __str__(self) -> str:
        return f'option "{self.option}": {self.message}'


class BadFrame(FlowdetError):
    """Raised in a node to fail the frame in hand with a reason; the run goes on."""


class NotSeekable(FlowdetError):
    """Raised by a source's `seekable_items`, with the reason why one replica must read all its frames."""


class GraphError(FlowdetError):
    """A run was refused before it started. `problems` holds every mistake found."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class RunError(FlowdetError):
    """A run that had started was stopped. `report` says how far it came."""

    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report or {}


def add_note(error: BaseException, text: str) -> None:
    """As the method of that name, which Python 3.10 lacks."""
    vars(error).setdefault("__notes__", []).append(text)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else lists them."""
    known = sorted(map(str, choices))
    folded = {choice.casefold(): choice for choice in known}
    if close := difflib.get_close_matches(unicodedata.normalize("NFKC", str(word)).casefold(), folded, n=1):
        return f'Did you mean "{folded[close[0]]}"?'
    return f"Choose from: {', '.join(known)}." if known else "There are none."
