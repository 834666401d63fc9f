import json
import time
from urllib.parse import parse_qs
from xml.etree import ElementTree

import pytest

from flowdet.site.alert_body import AlertBody
from tests.media.pictures import listening

ODD = 'a "b", "c": {source} \\ <!d> & e=é\n'
EVENT = {"label": ODD, "source": "gate", "score": 0.876, "time": 1e9, "box": [1, 2], "clip": None}
FORM = "application/x-www-form-urlencoded"


@pytest.mark.parametrize(
    ("template", "content_type", "read"),
    [
        ({"blocks": [{"text": "{label}"}]}, None, lambda body: json.loads(body)["blocks"][0]["text"]),
        ('{"text": "{label}"}', None, lambda body: json.loads(body)["text"]),
        ("{label}", None, bytes.decode),
        ({"text": "{label}"}, FORM, lambda body: parse_qs(body.decode())["text"][0]),
        ("to=me&text={label}", FORM, lambda body: parse_qs(body.decode())["text"][0]),
        ("<a>{label}</a>", "application/xml", lambda body: ElementTree.fromstring(body).text),
    ],
)
def test_a_value_stays_text(template, content_type, read):
    assert read(AlertBody(template, content_type).of(EVENT)) == ODD


def test_slack_gets_no_markup_from_a_value():
    body = AlertBody({"text": "<!here> {label}"}, host="hooks.slack.com").of({"label": "<!channel>"})
    assert json.loads(body) == {"text": "<!here> &lt;!channel&gt;"}


def test_values_take_formats_and_none_that_is_missing_or_odd_holds_an_alert_back():
    template = {"text": "{score:.0%} {time:%H:%M} {box}|{clip}|{lable}|{source:.2f}|{box.x}", "priority": 4}
    with listening() as heard:
        body = json.loads(AlertBody(template).of(EVENT))
    at = time.strftime("%H:%M", time.localtime(1e9))
    assert body == {"text": f"88% {at} [1, 2]|||gate|{{box.x}}", "priority": 4}
    assert 'no "lable"' in heard.text and '".2f" does not suit' in heard.text


@pytest.mark.parametrize(
    ("template", "fault"),
    [('{"count": {count}}', "not valid JSON"), ({"text": {"label": None}}, "needs quotes")],
)
def test_a_template_that_cannot_be_meant_is_refused(template, fault):
    with pytest.raises(ValueError, match=fault):
        AlertBody(template)
