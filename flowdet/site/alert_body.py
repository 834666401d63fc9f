"""The body of an alert: the event as JSON, or the user's template filled in with the event's values.

A template is filled in once and then encoded for its content type. So no value can end a string, add a field
or be taken for a placeholder, whatever a label or a zone is called.
"""

import contextlib
import html
import json
import re
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote_plus, urlencode

from flowdet.node import note

JSON = "application/json"
_TEXT = "text/plain; charset=utf-8"
_FORM = "application/x-www-form-urlencoded"
_PLACEHOLDER = re.compile(r"\{(\w+)(?::([^{}]+))?\}")
_STARTS_AS_JSON = re.compile(r'[\s\[]*\{\s*"')
_DATE_FORMAT = re.compile(r"%[A-Za-z]")
_SLACK = re.compile(r"(.*\.)?slack(-gov)?\.com")

Template = str | dict[str, Any] | list[Any]


class AlertBody:
    def __init__(self, template: Template | None, content_type: str | None = None, host: str = "") -> None:
        """Raises ValueError, which says what is wrong with the template."""
        stated = (content_type or "").lower()
        if isinstance(template, str) and ("json" in stated or _STARTS_AS_JSON.match(template)):
            try:
                template = json.loads(template)
            except ValueError:
                raise ValueError(
                    'it is not valid JSON. Put each placeholder in a string, as in {"text": "{label}"}.'
                ) from None
            self._is_text = False
        else:
            self._is_text = isinstance(template, str)
        _refuse_unquoted_placeholders(template)
        self._template, self._is_form = template, stated.startswith(_FORM)
        self.content_type = content_type or (_TEXT if self._is_text else JSON)
        self._escape: Callable[[str], str] = str
        if self._is_text and self._is_form:
            self._escape = quote_plus
        elif self._is_text and ("xml" in stated or "html" in stated):
            self._escape = html.escape
        elif _SLACK.fullmatch(host):  # which takes <!channel> for a mention, and <URL> for a link
            self._escape = lambda text: html.escape(text, quote=False)

    def of(self, event: Mapping[str, Any]) -> bytes:
        if self._template is None:
            return json.dumps(event).encode()
        filled = self._filled(self._template, event)
        if self._is_text:
            return str(filled).encode(errors="replace")
        if self._is_form and isinstance(filled, dict):
            return urlencode(filled, doseq=True, errors="replace").encode()
        return json.dumps(filled).encode()

    def _filled(self, part: Any, event: Mapping[str, Any]) -> Any:
        if isinstance(part, dict):
            return {key: self._filled(value, event) for key, value in part.items()}
        if isinstance(part, list):
            return [self._filled(value, event) for value in part]
        if isinstance(part, str):
            return _PLACEHOLDER.sub(lambda match: self._escape(_as_text(event, match[1], match[2])), part)
        return part


def _as_text(event: Mapping[str, Any], name: str, form: str | None) -> str:
    """It never fails, as an alert with an odd word in it is better than none."""
    if name not in event:
        note(f'Some events have no "{name}", so {{{name}}} is left empty in their alerts.')
    if (value := event.get(name)) is None:
        return ""
    if form:
        with contextlib.suppress(ValueError, TypeError, OverflowError, OSError):
            is_date = _DATE_FORMAT.search(form)
            return time.strftime(form, time.localtime(value)) if is_date else format(value, form)
        note(f'The format "{form}" does not suit some events\' "{name}", which is then given as it is.')
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _refuse_unquoted_placeholders(part: Any) -> None:
    """YAML reads a bare {label} as a mapping with an empty value."""
    if isinstance(part, dict) and list(part.values()) == [None]:
        raise ValueError(f'a placeholder needs quotes in YAML. Write "{{{next(iter(part))}}}".')
    if isinstance(part, dict | list):
        for value in part.values() if isinstance(part, dict) else part:
            _refuse_unquoted_placeholders(value)
