"""The token that a browser or a program must show, as in Jupyter. Any user of the machine can reach a port.

It is kept in the run folder, for its owner alone, so that an address still works after a restart.
"""

import hashlib
import hmac
import re
import secrets
import tempfile
from pathlib import Path

from flowdet.platform.disk import belongs_to_this_user, is_private, replace

FILE = ".token"
_FORM = re.compile(r"[0-9a-f]{48}")


class Token:
    def __init__(self, run_folder: Path | None) -> None:
        """The folder's own, or else a new one."""
        self.text = (run_folder and _stored(run_folder)) or secrets.token_hex(24)
        # A browser sends a host's cookies to all of its ports, so each run needs a name of its own.
        self._cookie_name = f"flowdet-{hashlib.sha256(self.text.encode()).hexdigest()[:8]}"

    def keep_in(self, run_folder: Path) -> None:
        """Raises OSError if it cannot."""
        if _stored(run_folder) == self.text:
            return
        descriptor, partial = tempfile.mkstemp(prefix=FILE, dir=run_folder)  # only its owner can read it
        try:
            with open(descriptor, "w") as file:
                print(self.text, file=file)
            replace(Path(partial), run_folder / FILE)
        finally:
            Path(partial).unlink(missing_ok=True)

    @property
    def cookie(self) -> str:
        """For Set-Cookie, so that the page's own requests need not name the token."""
        return f"{self._cookie_name}={self.text}; Path=/; HttpOnly; SameSite=Strict"

    def matches(self, text: str) -> bool:
        return hmac.compare_digest(text.strip().encode(errors="replace"), self.text.encode())

    def is_in_headers(self, authorization: str, cookies: str) -> bool:
        scheme, _, given = authorization.partition(" ")
        if scheme.lower() in ("token", "bearer") and self.matches(given):
            return True
        # http.cookies would drop them all for one that another program on this host has set in its own way.
        pairs = (cookie.strip().partition("=") for cookie in cookies.split(";"))
        return any(name == self._cookie_name and self.matches(value) for name, _, value in pairs)


def _stored(run_folder: Path) -> str | None:
    """One that another user may have read, or may have put there, is no secret, and does not count."""
    path = run_folder / FILE
    try:
        text = path.read_text(encoding="ascii").strip()
        is_owners = belongs_to_this_user(path) or path.stat().st_uid == run_folder.stat().st_uid
        return text if is_private(path) and is_owners and _FORM.fullmatch(text) else None
    except (OSError, ValueError):
        return None
