"""The files of an input that are not read, so that each is named or at least counted."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from enum import Enum
from os.path import splitext

from flowdet.files.text import some
from flowdet.node import note, tally

_MOST_NAMED = 50


class Reason(Enum):
    """The count in the report, and the words in the note."""

    UNKNOWN_TYPE = "skipped", "with an extension that is no image's or video's (name one by itself to try it)"
    BROKEN_LINK = "skipped", "as a link that leads nowhere (is a disk not mounted?)"
    VIDEO = "skipped", "since only the images of a folder are read (a glob such as *.mp4 reads its videos)"
    HIDDEN = "skipped", "since a name that starts with a dot is hidden"
    EARLIER_RUN = "skipped", "since an earlier run's folder is no input"
    OTHER_LENS = "skipped", "since another lens took the same shot (a glob such as *_Z.JPG chooses one)"
    NOT_FOUND = "unpaired", "which the pair map names but the inputs lack"
    NO_PARTNER = "unpaired", "without a partner"
    SAME_PICTURE = "unpaired", "since one picture would be both colour and thermal"
    DUPLICATE = "duplicates", "with the same key as another (a duplicate)"


class LeftOut:
    def __init__(self) -> None:
        self.paths: defaultdict[Reason, set[str]] = defaultdict(set)  # a folder's path ends in "/"

    def add(self, reason: Reason, paths: Iterable[str]) -> None:
        self.paths[reason].update(paths)

    def discard(self, read: Collection[str]) -> None:
        """What one port passed over, another may read."""
        for paths in self.paths.values():
            paths.difference_update(read)

    def notes(self) -> list[str]:
        return [_note(reason, self.paths[reason]) for reason in Reason if self.paths[reason]]

    def tell(self) -> None:
        """Names the files in notes, and counts them for the report."""
        for text in self.notes():
            note(text)
        for reason, paths in self.paths.items():
            if paths:
                tally(reason.value[0], len(paths))


def _note(reason: Reason, paths: set[str]) -> str:
    # Rare extensions come first, or one clip would be lost among a thousand subtitle files.
    counts = Counter(splitext(path)[1] for path in paths)
    ordered = sorted(paths, key=lambda path: (counts[splitext(path)[1]], path))
    folders = sum(path.endswith("/") for path in paths)
    amounts = ((len(paths) - folders, "file"), (folders, "folder"))
    subject = " and ".join(f"{count:,} {noun}{'s' * (count > 1)}" for count, noun in amounts if count)
    verb = "is" if len(paths) == 1 else "are"
    return f"{subject} {verb} left out, {reason.value[1]}: {some(ordered, _MOST_NAMED)}"
