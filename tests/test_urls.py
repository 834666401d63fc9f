from urllib.parse import unquote, urlsplit

import pytest

from flowdet.redaction import hide_secrets, hide_url
from flowdet.urls import split_url

PASSWORDS = [
    "ga#te",
    "12#34",
    "#gate",
    "ga?te",
    "ga/te",
    "ga@te",
    "g@a#te",
    "100%#",
    "a b c",
    "[ga]te",
    "g:a/t?e#@",
]


@pytest.mark.parametrize("host", ["camera", "camera:554", "10.0.0.5", "[::1]:554", "gate.example"])
@pytest.mark.parametrize("user", ["me", "me@home.example"])
def test_a_password_may_be_pasted_as_it_is(host, user):
    for password in PASSWORDS:
        url = f"rtsp://{user}:{password}@{host}/main?channel=1"
        read = urlsplit(split_url(url).escaped())
        assert (unquote(read.password), read.netloc.rpartition("@")[2], read.path) == (
            password,
            host,
            "/main",
        )
        hidden = f"rtsp://{user}:***@{host}/main?channel=1"
        assert hide_url(url) == hidden
        assert (
            hide_secrets(f"cannot open ({url}). Ask me@home.example")
            == f"cannot open ({hidden}). Ask me@home.example"
        )


@pytest.mark.parametrize("password", ["12/34", "p@ss/word", "12?34"])
def test_a_password_that_looks_like_a_host_gives_way_to_an_address(password):
    assert split_url(f"rtsp://me:{password}@10.0.0.5/main") == ("rtsp", f"me:{password}", "10.0.0.5", "/main")
    assert hide_url(f"rtsp://me:{password}@gate.example/main") == "rtsp://me:***@gate.example/main"


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://me:a%40b%23@camera/main",
        "rtsp://me:word@camera/a@b",
        "rtsp://camera:554/a@b",
        "http://camera:80/video?user=me@home.example",
        "http://relay:1984/stream?src=rtsp://me:word@10.0.0.5/main",
        "udp://@239.0.0.1:5000",
        "file:///films/a@b.mp4",
    ],
)
def test_a_url_that_is_right_already_is_kept(url):
    assert split_url(url).escaped() == url
