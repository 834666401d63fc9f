"""Certificates, logins, snapshots and loose MJPEG, against small cameras on loopback."""

import base64
import contextlib
import http.client
import itertools
import socketserver
import ssl
import subprocess
import threading
import time

import av
import cv2
import pytest

from flowdet import OptionError
from flowdet.media.video import logins
from flowdet.media.video.cameras import Cameras
from flowdet.media.video.reader import VideoInput, VideoOptions
from flowdet.urls import split_url
from tests.media.films import film, number_of, numbered, wait_for
from tests.media.pictures import listening, reader
from tests.support import need_program

PASSWORD = "g#a?t/e @100%"
JPEG = b"Content-Type: image/jpeg\r\n"


def jpeg(number):
    return cv2.imencode(".jpg", numbered((48, 64, 3), number))[1].tobytes()


def snapshots(with_length=True):
    numbers = itertools.count()

    def answer(request):
        data = jpeg(next(numbers))
        length = b"Content-Length: %d\r\n" % len(data) if with_length else b""
        request.wfile.write(b"HTTP/1.0 200 OK\r\n%s%s\r\n%s" % (JPEG, length, data))

    return answer


@contextlib.contextmanager
def camera(answer=None, certificate=None):
    """Gives its address, and the passwords that it has been sent. It takes logins by HTTP and by RTSP."""
    passwords = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                while first := self.rfile.readline().split():
                    headers = http.client.parse_headers(self.rfile)
                    if login := headers["Authorization"]:
                        passwords.append(base64.b64decode(login.split()[1]).decode().partition(":")[2])
                    if login and passwords[-1] == PASSWORD and answer:
                        answer(self)
                        return
                    self.wfile.write(
                        b"%s 401 Unauthorized\r\nCSeq: %s\r\nContent-Length: 0\r\n"
                        b'WWW-Authenticate: Basic realm="gate"\r\n\r\n'
                        % (first[2], headers.get("CSeq", "0").encode())
                    )

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"me:{PASSWORD}@127.0.0.1:{server.server_address[1]}", passwords
        finally:
            server.shutdown()


@contextlib.contextmanager
def reading(url, **options):
    """Gives the thread, the numbers that its pictures show, and what it has said."""
    shown = []

    class Unpaired(Cameras):
        def _deliver(self, port, taken, decoded):
            shown.append(number_of(decoded.frame.to_ndarray(format="bgr24")))

    with listening() as heard:
        (thread,) = Unpaired({"image": url}, VideoOptions("image", silence_s=60, **options))._cameras
        thread.start()
        try:
            yield thread, shown, heard
        finally:
            thread.stopping.set()
            thread.join()
    assert not thread.crash


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    signed = ["-CA", "authority.pem", "-CAkey", "authority.key", "-addext", "basicConstraints=CA:FALSE"]
    for name, more in {
        "own": [],
        "stranger": [],
        "authority": ["-subj", "/CN=authority"],
        "signed": [*signed, "-addext", "subjectAltName=IP:127.0.0.1"],
        "misnamed": [*signed, "-addext", "subjectAltName=DNS:other.example"],
    }.items():
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = [need_program("openssl"), "req", "-x509", *key, "-subj", "/CN=IP Camera", *more]
        subprocess.run([*command, "-out", f"{name}.pem"], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize(
    "start", ["rtsps://{}/main", "https://{}/snapshot?name=a.jpg", "https://{}/live.m3u8"]
)
@pytest.mark.parametrize(
    ("shown", "trusted", "cause"),
    [
        ("own", None, "self.signed"),
        ("stranger", "own", "self.signed"),
        ("signed", None, "issuer"),
        ("misnamed", "authority", "mismatch"),
        ("own", "own", None),
        ("misnamed", "misnamed", None),
        ("signed", "authority", None),
    ],
)
def test_only_a_trusted_camera_gets_the_password(certificates, start, shown, trusted, cause):
    options = VideoOptions("image", certificate=trusted and str(certificates / f"{trusted}.pem"))
    expected = f"certificate is not trusted.*{cause}.*read.certificate=" if cause else "401"
    with (
        camera(certificate=certificates / f"{shown}.pem") as (address, passwords),
        pytest.raises((ValueError, OSError, av.FFmpegError), match=expected),
    ):
        VideoInput("image", start.format(address), options, live=True)
    assert passwords == ([] if cause else [PASSWORD])


def test_the_machines_authorities_are_trusted(certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "authority.pem"))
    with (
        camera(snapshots(), certificates / "signed.pem") as (address, _),
        reading(f"https://{address}/snap.jpg") as (_, shown, _),
    ):
        wait_for(lambda: shown)


@pytest.mark.parametrize("segments_from", ["own", "stranger"])
def test_the_segments_of_a_playlist_are_verified_too(certificates, tmp_path, segments_from):
    def serving(content):
        return lambda request: request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + content)

    segment = film(tmp_path / "0.ts", 5).read_bytes()
    options = VideoOptions("image", certificate=str(certificates / "own.pem"))
    with camera(serving(segment), certificates / f"{segments_from}.pem") as (elsewhere, passwords):
        url = split_url(f"https://{elsewhere}/0.ts").escaped()
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n".encode()
        with camera(serving(playlist), certificates / "own.pem") as (address, _):
            if segments_from == "stranger":
                with pytest.raises(OSError, match="certificate"):
                    VideoInput("image", f"https://{address}/live.m3u8", options, live=True)
                assert not passwords
                return
            video = VideoInput("image", f"https://{address}/live.m3u8", options, live=True)
            with contextlib.closing(video):
                assert video.segmented and len(list(video.container.decode(video=0))) == 5


def test_a_file_that_is_no_certificate_is_refused(certificates):
    for name, cause in (("own.key", "no certificate in PEM form"), ("missing.pem", "cannot read")):
        with pytest.raises(OptionError, match=cause):
            VideoOptions("image", certificate=str(certificates / name)).check()


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_a_refused_login_waits_minutes_also_when_the_source_starts_anew(scheme, monkeypatch):
    monkeypatch.setattr(logins, "_refusals", {})
    with camera() as (address, passwords):
        url = f"{scheme}://{address}/main"
        with reading(url) as (_, _, heard):
            wait_for(lambda: "refused the login" in heard.text)
        assert "100%" not in heard.text
        (refusals,) = logins._refusals.values()
        with reading(url) as (thread, _, _):
            assert "waits 2 minutes" in thread.trouble and refusals.retry_at > time.monotonic()
        assert len(passwords) == 1
        refusals.retry_at = 0
        with reading(url) as (_, _, heard):
            wait_for(lambda: "waits 5 minutes" in heard.text)
        assert len(passwords) == 2


@pytest.mark.parametrize(("path", "with_length"), [("snap.jpg", True), ("cgi-bin/picture?channel=1", False)])
def test_a_snapshot_is_asked_for_again_and_again(path, with_length):
    with (
        camera(snapshots(with_length)) as (address, _),
        reading(f"http://{address}/{path}", fps=50) as (_, shown, heard),
    ):
        wait_for(lambda: len(shown) >= 4)
    assert shown[:4] == [0, 1, 2, 3] and not heard.notes and not heard.counts["reconnects"]


@pytest.mark.parametrize("part", [JPEG + b"\r\n%s\r\n--edge\r\n", b"--edge\r\n\r\n%s\r\n", b"%s"])
def test_mjpeg_that_lacks_a_boundary_or_a_header_is_read(part):
    def answer(request):
        request.wfile.write(
            b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=edge\r\n\r\n"
        )
        for number in itertools.cycle(range(60)):
            request.wfile.write(part % jpeg(number))
            time.sleep(0.005)

    with camera(answer) as (address, _), reading(f"http://{address}/stream") as (_, shown, heard):
        wait_for(lambda: len(shown) >= 4)
    assert shown[:4] == [0, 1, 2, 3] and not heard.notes


def test_an_ffmpeg_option_that_nothing_takes_is_named(tmp_path):
    clip = str(film(tmp_path / "a.mp4", 2))
    libav = {
        "rtsp_transprot": "udp",
        "fflags": "+genpts",
        "image": {"rtsp_transport": "udp", "ignore_editlist": 1},
    }
    with listening() as heard:
        reader({"image": clip}, libav=libav).length()
    misspelt, unused = heard.notes
    assert '"rtsp_transprot"' in misspelt and 'Did you mean "rtsp_transport"?' in misspelt
    assert 'nothing took "rtsp_transport"' in unused
