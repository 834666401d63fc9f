"""Takes a URL apart as people write it, with a password pasted in that may hold "#", "?", "/" or "@".

`urllib.parse` would take the start of such a password for a port, and the rest for a path.
"""

import re
from typing import NamedTuple
from urllib.parse import quote

SCHEME = r"[a-zA-Z][\w+]{1,30}://"
_HOST = re.compile(r"(?:\[[\w:.%]+\]|[\w.-]*)(?::\d*)?(?=[/?#]|\Z)")
_NUMERIC_HOST = re.compile(r"\d+(?:\.\d+){3}|\[")
_QUERY_OR_URL = re.compile(r"\?[\w-]+=|://")
_BREAKS_A_LOGIN = re.compile(r"[/?#\[\]\s]|%(?![0-9a-fA-F]{2})")


class Url(NamedTuple):
    scheme: str
    login: str | None  # USER:PASSWORD, as it was written
    host: str  # with its port
    rest: str  # the path, query and fragment

    def __str__(self) -> str:
        login = "" if self.login is None else f"{self.login}@"
        return f"{self.scheme}://{login}{self.host}{self.rest}"

    def escaped(self) -> str:
        """The URL that every library reads alike. Escapes that the login has already are kept."""
        login = self.login and _BREAKS_A_LOGIN.sub(lambda found: quote(found[0], safe=""), self.login)
        return str(self._replace(login=login))


def is_url(place: str) -> bool:
    return re.match(SCHEME, place) is not None


def split_url(url: str) -> Url:
    scheme, _, text = url.partition("://")
    at = _end_of_login(text)
    host = re.split(r"[/?#]", text[at + 1 :], maxsplit=1)[0]
    return Url(scheme, text[:at] if at >= 0 else None, host, text[at + 1 + len(host) :])


def _end_of_login(text: str) -> int:
    """The position of the "@" before the host, or -1. The standard's reading holds where it can be meant."""
    authority = re.split(r"[/?#]", text, maxsplit=1)[0]
    standard = authority.rfind("@")
    host, rest = authority[standard + 1 :], text[len(authority) :]
    later = [len(authority) + at for at, letter in enumerate(rest) if letter == "@"]
    if not later or ":" not in authority:
        return standard
    plain = [at for at in later if is_plainly_a_host(text[at + 1 :])]
    if not _HOST.fullmatch(host) or rest.startswith("#"):  # A fragment is never sent to a server.
        return plain[0] if plain else later[-1]
    if "." not in host.rpartition(":")[0] and not is_plainly_a_host(host.partition(":")[0]):
        # In me:12/34@10.0.0.5, "me" could be a host with a port, but hardly is.
        for at in plain:
            if _NUMERIC_HOST.match(text, at + 1) and not _QUERY_OR_URL.search(text, 0, at):
                return at
    return standard


def is_plainly_a_host(text: str) -> bool:
    """Whether the text starts with a host that could hardly be a part of a password."""
    found = _HOST.match(text)
    return bool(found and re.search(r"\w\.\w|:\d|^localhost$", found[0]))
