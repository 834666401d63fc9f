"""Fetches the files of an HLS or DASH stream over https in libav's place.

libav applies its TLS options to the playlist alone. For the segments, FFmpeg 8 would send the password to any
certificate, and FFmpeg 9 would refuse the camera's own.
"""

import http.client
import io
import os
import re
import urllib.request
from collections.abc import Mapping
from urllib.parse import unquote

from flowdet.media.video import tls
from flowdet.urls import Url, split_url

# libav would treat a file from here as a connection of its own, which it could use again.
LIBAV_OPTIONS = {"http_persistent": "0", "http_multiple": "0"}
_FFMPEG_9 = 63  # libavformat's own version
_AUTHORITIES_OF_WHEELS = "/etc/pki/tls/cert.pem"


def is_playlist(url: str) -> bool:
    return re.search(r"(?i)\.(m3u8?|mpd)\b", split_url(url).rest) is not None


def needs_own_fetching(url: str, given: Mapping[str, str]) -> bool:
    """A public stream is left to libav where that can read it, as it can also decrypt segments."""
    import av

    verifies_segments = av.library_versions["libavformat"][0] >= _FFMPEG_9
    trusts_nobody = verifies_segments and not os.path.exists(_AUTHORITIES_OF_WHEELS)
    parts = split_url(url)
    is_private = bool(parts.login or tls.own_file(given) or given.keys() & {"headers", "cookies"})
    return parts.scheme.lower() == "https" and (is_private or trusts_nobody) and tls.is_verified(given)


class PlaylistFiles:
    """Its `open` is an `io_open` for PyAV. `libav` are all the options that the stream is opened with."""

    def __init__(self, libav: Mapping[str, str], timeout_s: float) -> None:
        self._context = tls.context_for(tls.own_file(libav), libav.get("verifyhost"))
        self._timeout_s = timeout_s
        self._cookies = urllib.request.HTTPCookieProcessor()
        lines = (line.partition(":") for line in libav.get("headers", "").splitlines())
        self._headers = {name.strip(): value.strip() for name, _, value in lines if name}
        for header, option in (("User-Agent", "user_agent"), ("Referer", "referer")):
            if option in libav:
                self._headers.setdefault(header, libav[option])
        if cookies := [line.partition(";")[0] for line in libav.get("cookies", "").splitlines()]:
            self._headers.setdefault("Cookie", "; ".join(cookies))

    def open(self, address: str, flags: int, options: Mapping[str, str]) -> io.BytesIO:
        url = split_url(address)
        if url.scheme.lower() not in ("http", "https"):
            raise ValueError("its playlist names encrypted segments, or some that are not on a web server")
        headers = dict(self._headers)
        if "end_offset" in options:
            headers["Range"] = f"bytes={options.get('offset', 0)}-{int(options['end_offset']) - 1}"
        login = _LoginGivenOnce(url)
        opener = urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=self._context),
            urllib.request.HTTPDigestAuthHandler(login),
            urllib.request.HTTPBasicAuthHandler(login),
            self._cookies,
        )
        request = urllib.request.Request(str(url._replace(login=None)), headers=headers)
        try:
            with opener.open(request, timeout=self._timeout_s) as answer:
                return io.BytesIO(answer.read())
        except http.client.HTTPException as error:
            raise OSError(f"its answer was cut short or is not HTTP ({type(error).__name__})") from None


class _LoginGivenOnce(urllib.request.HTTPPasswordMgrWithDefaultRealm):
    """urllib would try a refused password five more times, which locks the camera."""

    def __init__(self, url: Url) -> None:
        super().__init__()
        if url.login:
            user, _, password = url.login.partition(":")
            self.add_password(None, f"{url.scheme}://{url.host}/", unquote(user), unquote(password))
        self._given = False

    def find_user_password(self, realm: str | None, authuri: str) -> tuple[str | None, str | None]:
        was_given, self._given = self._given, True
        return (None, None) if was_given else super().find_user_password(realm, authuri)
