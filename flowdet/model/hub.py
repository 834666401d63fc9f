"""Models on the Hugging Face Hub, which `huggingface_hub` downloads and keeps in its own cache."""

import contextlib
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from flowdet.errors import FlowdetError
from flowdet.redaction import hide_secrets

SCHEME = "hf://"
_NAME = re.compile(
    r"hf://(?P<repo>[^/@]+/[^/@]+)/(?P<file>[^@]+)(?:@(?P<revision>.+?)(?:=(?P<commit>[0-9a-f]{40}))?)?"
)
_REVISION_AFTER_REPO = re.compile(r"(hf://[^/@]+/[^/@]+)(@[^/]+)(/[^@]+)")  # as the Hub's own tools write it


@dataclass(frozen=True)
class HubFile:
    """hf://OWNER/REPO/FILE[@REVISION[=COMMIT]]. With a commit, the revision only says what was asked for."""

    repo: str
    file: str
    revision: str = "main"
    commit: str | None = None

    def __str__(self) -> str:
        return f"{SCHEME}{self.repo}/{self.file}@{self.revision}" + (f"={self.commit}" if self.commit else "")

    def at(self, commit: str | None) -> "HubFile":
        return replace(self, commit=commit)

    def beside(self, location: str) -> "HubFile":
        return replace(self, file=posixpath.normpath(posixpath.join(posixpath.dirname(self.file), location)))


def is_on_hub(model: str) -> bool:
    return model.startswith(SCHEME)


def parse(name: str) -> HubFile:
    moved = _REVISION_AFTER_REPO.fullmatch(name)
    found = _NAME.fullmatch(moved.expand(r"\1\3\2") if moved else name)
    if not found or {"", ".", ".."}.intersection(re.split(r"[/\\]", found["file"])):
        raise FlowdetError(
            f'"{name}" names no file on the Hugging Face Hub. Write hf://OWNER/REPO/FILE, such as '
            "hf://OWNER/REPO/onnx/model.onnx, and after it @REVISION if you want a branch, tag or commit."
        )
    return HubFile(found["repo"], found["file"], found["revision"] or HubFile.revision, found["commit"])


@cache
def resolve(name: str) -> HubFile:
    """The file with its commit. A process asks the Hub once, so that all its nodes get the same model."""
    file = parse(name)
    if file.commit:
        return file
    # The cache keeps a file as snapshots/COMMIT/FILE.
    return file.at(download(file).parents[file.file.count("/")].name)


def download(file: HubFile) -> Path:
    """The file's place in the cache. A file that is there at the given commit takes no request."""
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise FlowdetError(f"{file} needs flowdet's extra `hub`. Run: pip install huggingface_hub") from None
    try:
        with _without_telemetry():
            return Path(hf_hub_download(file.repo, file.file, revision=file.commit or file.revision))
    except Exception as error:  # Its HTTP library's errors share no base, and that library varies by version.
        raise FlowdetError(f"{file.at(None)} cannot be downloaded: {_explained(error, file)}") from None


@contextlib.contextmanager
def _without_telemetry() -> Iterator[None]:
    """The library reads HF_HUB_DISABLE_TELEMETRY only when it is imported, which may have been long ago."""
    from huggingface_hub import constants

    before, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = before


def _explained(error: BaseException, file: HubFile) -> str:
    from huggingface_hub import constants, errors

    # This error stands for any failure to ask the Hub, and has the real one as its cause.
    not_asked = isinstance(error, errors.LocalEntryNotFoundError)
    cause = (error.__cause__ or error) if not_asked else error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    hub = hide_secrets(constants.ENDPOINT)
    page, log_in = f"{hub}/{file.repo}", "set HF_TOKEN or run `hf auth login`"
    detail = hide_secrets(str(cause).strip().partition("\n")[0].rstrip(".")) or type(cause).__name__

    if isinstance(cause, errors.OfflineModeIsEnabled):
        return "it is not in the cache, and HF_HUB_OFFLINE is set. Run once without that."
    if isinstance(cause, errors.GatedRepoError):
        return f"its owner has to grant access. Ask for it at {page}, then {log_in}."
    if isinstance(cause, errors.RepositoryNotFoundError):
        return f"there is no repository {file.repo}, or it is private. Check the name, or {log_in}."
    if isinstance(cause, errors.RevisionNotFoundError):
        return f'there is no branch, tag or commit "{file.commit or file.revision}". See {page}.'
    if isinstance(cause, errors.EntryNotFoundError) and not not_asked:
        return f'the repository has no file "{file.file}". See its files at {page}/tree/{file.revision}.'
    if status in (401, 403):
        return f"{hub} refused it with HTTP {status}. Check the name and any proxy, or {log_in}."
    if not_asked:
        return (
            f"it is not in the cache, and {hub} cannot be reached ({detail}). "
            "Connect and try again, or give the path of a copy."
        )
    return f"{detail}. Mend that and try again, or give the path of a copy."
