"""Keeps secrets out of messages and of the run folder.

There are two kinds. A *credential* is a password, a token or a header. It never changes a run's results, so
it is simply starred out. Other parts only *may* be secret: a URL's query values, a webhook's path, and
whatever a graph took from the environment. They are hidden too, but `--resume` still has to notice a change.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from flowdet.urls import SCHEME, Url, is_plainly_a_host, is_url, split_url

STARS = "***"
_SHORTEST_SECRET = 4  # Shorter text, such as "0" or "cpu", is found in every message.
_LONG_SECRET = 8  # From this length on, it is hidden even inside a longer word.

_REFERENCE = r"\$\{env:[^{}]*\}"
_CREDENTIAL = r"password|passwd|passphrase|pwd|secret|api[_-]?key|(?:access|api|auth|bearer|bot)[_-]?token"
_CREDENTIAL_KEY = re.compile(
    rf"(?i)(?:.*[_-])?(?:{_CREDENTIAL}|authorization|cookies?|(?:secret|decryption)_key)|token"
)
_CREDENTIAL_IN_URL = re.compile(rf"(?i)([?&;_/](?:{_CREDENTIAL}|pass|token)=)([^&;]+)")
# In a sentence a URL ends at a space, unless that lies in what can only be a password.
_URL_IN_TEXT = re.compile(
    rf"{SCHEME}(?:[^\s/:]{{0,256}}:(?!\d+(?:[/,)\"']|[.:]?\s))(?:(?!://)[^\n@]){{0,256}}@)?\S*"
)
# The error about an address that lacks its "://" quotes it, and its password with it.
_BARE_PASSWORD = re.compile(r"(?<=\w:)(?<!\$\{env:)(?!\$\{env:)[^\s/]{1,256}@(?=[\w.-]+[:/]|\d+\.\d)")
_PUNCTUATION = ".,:;)]}\"'"
_WEBHOOK_PATH = re.compile(r"(?i)^(.*?/(?:(?:web)?hooks?\w*/|services/(?=T)|with/key/|bot(?=\d+:))).+")
_RANDOM_TEXT = re.compile(r"(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z\d]{16}|[\da-f]{8}(?:-[\da-f]{4}){3}")
_STORES = ("file", "hf", "s3", "gs")  # Their paths name files, and open nothing by themselves.

# The secrets of the graphs that this process has loaded, each with what is shown in its place.
_known: dict[str, str] = {}


class Variable(NamedTuple):
    """An environment variable that a graph has read."""

    name: str
    text: str
    value: Any = None  # what the text was read as, which may be a list or a mapping

    @property
    def reference(self) -> str:
        return f"${{env:{self.name}}}"

    def stand_ins(self) -> dict[str, str]:
        """Each text that may have come from the variable, with what is shown in its place."""
        parts: list[Any] = []
        _with_leaves(self.value, lambda leaf, _: parts.append(leaf))
        return {part: STARS for part in parts if isinstance(part, str)} | {self.text: self.reference}


def hide_secrets(text: str) -> str:
    """A message as it may be shown or stored."""
    text = _with_urls(_replaced(text, _known), hide_url)
    return _BARE_PASSWORD.sub(f"{STARS}@", text) if "@" in text else text


def hide_url(place: str) -> str:
    """A whole URL without its password, its query's values and a path that is a key. Other text is kept."""
    if not is_url(place):
        return place
    url = split_url(_without_url_credentials(place))
    path, query = re.split(r"(?=[?#]|\Z)", url.rest, maxsplit=1)
    if url.scheme.lower() not in _STORES:
        path = _WEBHOOK_PATH.sub(lambda found: found[1] + _starred(found[0][len(found[1]) :]), path)
        path = "/".join(STARS if _RANDOM_TEXT.search(part) else part for part in path.split("/"))
    return str(url._replace(rest=path + re.sub(r"([?#&](?:[\w.-]+=(?!=))?)([^&]+)", _hide_value, query)))


def without_credentials(value: Any) -> Any:
    """Plain options, with their credentials starred out."""
    return _with_leaves(value, lambda leaf, is_credential: _hide_leaf(leaf, is_credential, everything=False))


def without_secrets(value: Any, environment: Sequence[Variable]) -> Any:
    """Plain options as a graph file may hold them. What came from `environment` refers to it again."""
    references = {text: shown for one in environment for text, shown in one.stand_ins().items()}
    references |= {text.replace("${", "$${"): reference for text, reference in references.items()}

    def hide(leaf: Any, is_credential: bool) -> Any:
        if isinstance(leaf, str):
            leaf = _replaced(leaf, references)
        elif type(leaf) in (int, float) and _is_telling(str(leaf)):
            leaf = references.get(str(leaf), leaf)
        return _hide_leaf(leaf, is_credential, everything=True)

    return _with_leaves(_with_whole_references(value, environment), hide)


def _with_whole_references(value: Any, environment: Sequence[Variable]) -> Any:
    """Refers to the variable that gave a whole list or mapping."""
    if not isinstance(value, dict | list) or not value:
        return value
    for variable in environment:
        if variable.value == value:
            return variable.reference
    if isinstance(value, list):
        return [_with_whole_references(inner, environment) for inner in value]
    return {key: _with_whole_references(inner, environment) for key, inner in value.items()}


def remember_variable(variable: Variable) -> None:
    """From now on, this process's messages show `${env:NAME}` in place of its text."""
    for text, shown in variable.stand_ins().items():
        _known.update(dict.fromkeys(_spellings(text), shown))
        if is_url(text):
            _known[hide_url(text)] = shown  # as a worker quotes it
            if len(path := split_url(text).rest) >= _LONG_SECRET:  # Libraries quote it without its host.
                _remember(path)


def remember_credentials(value: Any) -> None:
    """From now on, this process's messages hide the credentials in these plain options, wherever quoted."""

    def look_at(leaf: Any, is_credential: bool) -> None:
        if is_credential and isinstance(leaf, str):
            for line in leaf.splitlines():
                _remember(line)
                if len(last_word := line.rpartition(" ")[2]) >= _LONG_SECRET:  # as in "Bearer TOKEN"
                    _remember(last_word)
        elif isinstance(leaf, str) and is_url(leaf) and (shown := hide_url(leaf)) != leaf:
            _known.setdefault(leaf, shown)

    _with_leaves(value, look_at)


def _remember(secret: str) -> None:
    for text in _spellings(secret):
        _known.setdefault(text, STARS)


def _spellings(text: str) -> Iterator[str]:
    yield from (text, text.strip(), repr(text)[1:-1], json.dumps(text)[1:-1], unquote(text))
    yield quote(text, safe="", errors="replace")


def _is_telling(text: str) -> bool:
    return len(text) >= _SHORTEST_SECRET and text.lower() not in ("true", "false", "null")


def _replaced(text: str, shown: Mapping[str, str]) -> str:
    """Replaces in one pass, the longest first, so that no replacement is itself replaced."""
    present = sorted((one for one in list(shown) if one in text and _is_telling(one)), key=len, reverse=True)
    if not present:
        return text
    patterns = [
        re.escape(one) if len(one) >= _LONG_SECRET else rf"(?<![^\W_]){re.escape(one)}(?![^\W_])"
        for one in present
    ]
    return re.sub("|".join([*patterns, _REFERENCE]), lambda found: shown.get(found[0], found[0]), text)


def _with_leaves(value: Any, change: Callable[[Any, bool], Any], is_credential: bool = False) -> Any:
    """`change` is given each value that is no list or mapping, and whether its key marks it a credential."""
    if isinstance(value, Mapping):
        return {
            key: _with_leaves(inner, change, is_credential or _names_a_credential(str(key), inner))
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [_with_leaves(inner, change, is_credential) for inner in value]
    return change(value, is_credential)


def _names_a_credential(key: str, value: Any) -> bool:
    if key.lower().endswith("headers"):  # A table has headers too, but those are a list of plain names.
        return isinstance(value, Mapping) or ":" in str(value)
    return _CREDENTIAL_KEY.fullmatch(key) is not None


def _hide_leaf(leaf: Any, is_credential: bool, *, everything: bool) -> Any:
    if is_credential and type(leaf) in (str, int):
        return _starred(str(leaf))
    if not isinstance(leaf, str):
        return leaf
    hide = hide_url if everything else _without_url_credentials
    return hide(leaf) if is_url(leaf) else _with_urls(leaf, hide)


def _with_urls(text: str, change: Callable[[str], str]) -> str:
    def changed(found: re.Match[str]) -> str:
        url = found[0].rstrip(_PUNCTUATION)
        if re.search(r"\$\{env:[^{}]*\Z", url):
            url = found[0][: len(url) + 1]
        return change(url) + found[0][len(url) :]

    return _URL_IN_TEXT.sub(changed, text) if "://" in text else text


def _without_url_credentials(place: str) -> str:
    url = _without_password(place)
    # A relay is given its camera's URL in the query.
    start, *inner = re.split(f"(?<![a-zA-Z])(?={SCHEME})", url.rest)
    rest = start + "".join(str(_without_password(one)) for one in inner)
    return str(url._replace(rest=_CREDENTIAL_IN_URL.sub(lambda found: found[1] + _starred(found[2]), rest)))


def _without_password(place: str) -> Url:
    url = _with_longest_login(split_url(place))
    if not url.login:
        return url
    user, *password = re.split(r"(?<!\$\{env):", url.login, maxsplit=1)
    if not any(password):  # Then the user's name is a token.
        return url._replace(login=_starred(user))
    return url._replace(login=f"{user}:{_starred(password[0])}")


def _with_longest_login(url: Url) -> Url:
    """Where a password might run on to a later "@", it is safer to hide it that far."""
    before, at, after = url.rest.rpartition("@")
    if not at or "://" in before or is_plainly_a_host(url.host.partition(":")[0]):
        return url
    has_port = is_plainly_a_host(url.host)
    if (url.login and not has_port) or (has_port and is_plainly_a_host(after) and "=" not in before):
        start = "" if url.login is None else f"{url.login}@"
        return split_url(f"{url.scheme}://{after}")._replace(login=start + url.host + before)
    return url


def _hide_value(found: re.Match[str]) -> str:
    is_small_number = re.fullmatch(r"\d{1,2}", found[2])  # such as the channel that tells two cameras apart
    return found[0] if is_small_number else found[1] + _starred(found[2])


def _starred(secret: str) -> str:
    return secret if not secret or re.fullmatch(_REFERENCE, secret) else STARS
