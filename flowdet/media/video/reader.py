"""What video files and cameras share: telling them apart, and opening them with libav.

PyAV is imported where it is used, since a run over stills should not pay for it. Its log stays off, as
it is by default, and its errors are quoted without their URL: either could show a password.
"""

import errno
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Protocol
from urllib.parse import unquote

from flowdet.errors import OptionError, did_you_mean
from flowdet.media.image.pixels import MAX_PIXELS, PortFormat
from flowdet.media.image.suffixes import IMAGES
from flowdet.media.video import headerless, libav_options, playlist_files, tls
from flowdet.media.video.convert import FrameConverter
from flowdet.media.video.flir_recording import FlirRecording, is_flir_recording
from flowdet.media.video.frames import DecodedFrame
from flowdet.media.video.suffixes import STREAMS, VIDEOS
from flowdet.node import note
from flowdet.redaction import hide_secrets
from flowdet.urls import is_url, split_url

TOLERANCE_S = 0.05
SEGMENT_S = 15  # how much longer than a camera a healthy HLS or DASH stream may be quiet
_NON_BLOCKING = "+4"  # AVFMT_FLAG_NONBLOCK, which has no name among the fflags
_NEARLY_SQUARE = 0.01  # scaling a video to an even width leaves such pixel aspects


class FootageSink(Protocol):
    """Is given all that one camera sends, whatever the graph drops. `at` is on the monotonic clock."""

    def add_packet(self, packet: Any, at: float, stamp: float | None) -> None:
        """`packet` is PyAV's, and its decoder knows its size. `stamp` is its time on the camera's clock."""

    def add_picture(self, image: Any, at: float) -> None:
        """`image` is a decoded frame."""

    def reconnected(self) -> None:
        """Later packets may be of another codec."""


@dataclass(frozen=True)
class VideoOptions:
    """The reader's options that concern video."""

    lead: str  # the port whose clock the others are matched to
    pair: str = "auto"
    tolerance_s: float = TOLERANCE_S
    offset_s: float = 0
    carry_on: bool = False
    silence_s: float = 3
    connect_s: float = 30
    give_up_s: float | None = None
    libav: Mapping[str, str | Mapping[str, str]] = field(default_factory=dict)
    certificate: str | None = None
    max_pixels: int = MAX_PIXELS
    threads: int = 1
    fps: float | None = None
    hwaccel: str | None = None
    footage: Mapping[str, FootageSink] = field(default_factory=dict)  # for the ports that keep any
    # For some ports, the address of a stream that is read only for its footage, and where that goes.
    footage_streams: Mapping[str, tuple[str, FootageSink]] = field(default_factory=dict)
    formats: Mapping[str, PortFormat] = field(default_factory=dict)  # how each port's pictures are wanted
    source: str = "read"  # the reader's name in its graph, for messages

    def check(self) -> None:
        """Names what cannot work here, before the run."""
        self._check_hwaccel()
        names = {name for key in (self.lead, *self.libav) for name in self._given_for(key)}
        for text in libav_options.unknown_options(sorted(names)):
            note(f"{self.source}.libav: {text}")
        if self.certificate and (fault := tls.fault_in_file(self.certificate)):
            raise OptionError("certificate", fault)

    def _check_hwaccel(self) -> None:
        for value in (self.libav, *self.libav.values()):
            if isinstance(value, Mapping) and "hwaccel" in value:
                raise OptionError(
                    "libav",
                    '"hwaccel" belongs to the ffmpeg command, and its library ignores it. Give the '
                    f"reader's own option, as in {self.source}.hwaccel={value['hwaccel']}.",
                )
        if self.hwaccel is None:
            return
        import av
        from av.codec.hwaccel import hwdevices_available

        if self.hwaccel not in (kinds := hwdevices_available()):
            advice = did_you_mean(self.hwaccel, kinds)
            raise OptionError("hwaccel", f'this build of PyAV cannot decode with "{self.hwaccel}". {advice}')
        try:
            decoder = av.CodecContext.create("h264", "r", hwaccel=self.accelerator())
        except (av.FFmpegError, NotImplementedError) as error:
            raise OptionError(
                "hwaccel",
                f'no "{self.hwaccel}" device can be opened: {reason(error)}. Check its driver, or leave the '
                "option out to decode on the CPU.",
            ) from None
        if not decoder.is_hwaccel:
            raise OptionError(
                "hwaccel",
                f'PyAV\'s decoders cannot use "{self.hwaccel}". Name another kind, or leave the option out '
                "to decode on the CPU.",
            )

    def accelerator(self) -> Any:
        from av.codec.hwaccel import HWAccel

        return HWAccel(self.hwaccel, allow_software_fallback=False) if self.hwaccel else None

    @property
    def widens_tolerance(self) -> bool:
        """The default grows for slow cameras, which it would keep from pairing. Another value is kept."""
        return self.tolerance_s == TOLERANCE_S

    def offset(self, port: str) -> float:
        return 0 if port == self.lead else self.offset_s

    def libav_for(self, port: str) -> dict[str, str]:
        trusted = {"ca_file": self.certificate} if self.certificate else {}
        return trusted | self._given_for(port)

    def note_unused(self, port: str, place: str, demuxer: str) -> None:
        # A file of multipart JPEG has no rate, so `ClipReader` takes that option itself.
        own = {"framerate"} if demuxer == "mpjpeg" else set()
        names = sorted(self._given_for(port).keys() - own)
        for name in libav_options.options_of_other_inputs(names, demuxer, is_remote=is_url(place)):
            note(f'{self.source}.libav: nothing took "{name}" for "{port}", which FFmpeg reads as {demuxer}.')

    def _given_for(self, port: str) -> dict[str, str]:
        shared = {name: value for name, value in self.libav.items() if isinstance(value, str)}
        own = self.libav.get(port)
        return {**shared, **own} if isinstance(own, Mapping) else shared


def device_of(place: str) -> str | None:
    if place.isascii() and place.isdecimal() and not os.path.exists(place):
        return f"/dev/video{int(place)}"
    return place if re.match(r"/dev/(video|v4l/)", place) else None


def url_file_name(url: str) -> str:
    """The video file that a web address ends in, or "" where it is a stream."""
    url = str(split_url(url)._replace(login=None))
    found = re.fullmatch(r"(?:https?://[^/]+|file://)/(?:[^?#]*/)?([^/?#@]+)(?:[?#].*)?", url, re.IGNORECASE)
    return unquote(found[1]) if found and os.path.splitext(found[1])[1].lower() in VIDEOS - STREAMS else ""


def is_web_address(place: str) -> bool:
    return place.lower().startswith(("http://", "https://"))


def _libav_url(place: str) -> str:
    url = split_url(place).escaped()
    # Under a picture's name, libav may take the URL for a pattern of files, which it opens without the
    # options: unverified, and with no headers. A fragment hides the name, and is not sent.
    return f"{url}#" if is_web_address(url) and os.path.splitext(url)[1].lower() in IMAGES else url


def reason(error: Exception) -> str:
    if type(error).__name__ == "ExitError":  # how libav ends a wait that ran out
        return "it timed out"
    return hide_secrets(str(getattr(error, "strerror", None) or error))


def open_container(source: str | BinaryIO | FlirRecording, **arguments: Any) -> Any:
    """`av.open` for reading, whatever the encoding of the tags."""
    import av

    # Up to version 18, PyAV refuses tags that are not UTF-8 unless it is given this argument. Version 19
    # reads such tags and refuses the argument, but does not exist for Python 3.10.
    if hasattr(av.container.Container, "metadata_errors"):
        arguments["metadata_errors"] = "replace"
    return av.open(source, mode="r", **arguments)


class VideoInput:
    """An open file or camera, and the decoder of its video. Raises ValueError, OSError or PyAV's errors."""

    def __init__(
        self, port: str, place: str, options: VideoOptions, *, live: bool = False, bare_jpeg: bool = False
    ) -> None:
        """`bare_jpeg` finds the pictures by their own markers, whatever lies between them."""
        self._bare_jpeg = bare_jpeg
        self.read_limit_s = options.silence_s if live else 60
        self.segmented = False
        self._limit = PortFormat(max_pixels=options.max_pixels)
        self._converter = FrameConverter(options.formats.get(port, PortFormat()))
        self.recording = FlirRecording(place, self._limit) if is_flir_recording(place) else None
        self._bare_frames = self._options_of_bare_frames(port, place, options)
        self.given_rate = (self._bare_frames or options.libav_for(port)).get("framerate")
        self.has_bare_frames = self._bare_frames is not None
        self._place = place
        self.container = self._open(port, place, options, live)
        self.segmented = live and self.container.format.name in ("hls", "dash")
        if self.segmented:  # PyAV takes its time limit only when it opens
            self.close()
            self.read_limit_s += SEGMENT_S
            self.container = self._open(port, place, options, live)
        demuxer = self.container.format.name
        options.note_unused(port, place, demuxer)
        is_pictures = demuxer in ("mjpeg", "image2") or demuxer.endswith("_pipe")
        self.may_be_snapshot = is_pictures and is_web_address(place)
        try:
            self.stream = self.container.streams.best("video")
            if self.stream is None or self.stream.codec_context is None:
                raise ValueError("it holds no video that can be decoded")
            self._decoder = decoder = self.stream.codec_context
            if bare_jpeg and not decoder.width:
                raise ValueError("it is neither a video nor a picture")
            # The container's word outranks the codec's, which alone can change along the stream.
            stated = self.stream.sample_aspect_ratio
            self._container_aspect = stated if stated != decoder.sample_aspect_ratio else None
            self._aspect = 0.0  # until the first frame
            if decoder.width:
                self._limit.check_size(decoder.width, decoder.height)
        except ValueError:
            self.close()
            raise
        decoder.options = {"max_pixels": str(min(options.max_pixels * 2, 2**31 - 1))}  # it counts padding
        decoder.thread_count = options.threads
        decoder.thread_type = "SLICE" if live else "AUTO"  # frame threads would each hold a frame back

    def _options_of_bare_frames(self, port: str, place: str, options: VideoOptions) -> dict[str, str] | None:
        """None where FFmpeg can tell what the input holds."""
        given = options.libav_for(port)
        rate = {"framerate": given["framerate"]} if "framerate" in given else {}
        if self.recording is not None:
            return self.recording.libav_options() | rate
        if not os.path.isfile(place):
            return None
        stated = headerless.libav_options(place, given, f"{options.source}.libav.{port}")
        return None if stated is None else stated | rate

    def _open(self, port: str, place: str, options: VideoOptions, live: bool) -> Any:
        given, url = options.libav_for(port), _libav_url(place) if is_url(place) else None
        libav = {"max_pixels": str(min(options.max_pixels, 2**31 - 1))}
        if place.lower().startswith("rtsp"):
            libav["rtsp_transport"] = "tcp"
        if live:  # by default libav studies a stream for five seconds
            libav |= {"analyzeduration": "500000", "fpsprobesize": "0"}
        if self._bare_jpeg:  # libav counts that time at 25 frames a second, which is long for a slow camera
            libav |= {"analyzeduration": "1", "probesize": "32"}
        if url:
            libav |= tls.tls_options(url, given)
        libav |= given | (self._bare_frames or {})
        if device := device_of(place) if live else None:  # no time limit can end a blocking read of one
            libav["fflags"] = libav.get("fflags", "") + _NON_BLOCKING
        open_limit_s, io_open = max(10, options.silence_s), None
        is_playlist = url and (self.segmented or playlist_files.is_playlist(url))
        if url and is_playlist and playlist_files.needs_own_fetching(url, given):
            libav |= playlist_files.LIBAV_OPTIONS
            io_open = playlist_files.PlaylistFiles(libav, open_limit_s).open
        demuxer = "v4l2" if device else "mjpeg" if self._bare_jpeg else None
        try:
            return open_container(
                self.recording or device or url or f"file:{place}",
                format="rawvideo" if self._bare_frames else demuxer,
                options=libav,
                hwaccel=options.accelerator(),
                timeout=(open_limit_s, self.read_limit_s),
                io_open=io_open,
            )
        except OSError as error:
            # libav calls a refused certificate an I/O error, and urllib gives it no number.
            may_be_tls = error.errno in (errno.EIO, None)
            if url and may_be_tls and (fault := tls.certificate_fault(url, given, options.source)):
                raise ValueError(fault) from None
            raise
        except RuntimeError as error:  # how PyAV says that the hardware does not take this codec
            if options.hwaccel is None:
                raise
            raise ValueError(
                f'"{options.hwaccel}" cannot decode its video, so leave out "hwaccel"'
            ) from error

    def decode(self, packet: Any) -> list[DecodedFrame]:
        """None in place of a packet gives the frames that the decoder still holds."""
        if self._bare_frames and packet is not None and packet.size:
            if self.recording is not None:
                self.recording.check(packet.pos // packet.size)
            elif packet.pos == 0:
                headerless.note_leftover(self._place, packet)
        frames = self._decoder.decode(packet)
        for frame in frames:
            if not self._aspect or frame.key_frame:  # it changes only there, and is slow to ask for
                aspect = float(self._container_aspect or self._decoder.sample_aspect_ratio or 1)
                self._aspect = 1 if abs(aspect - 1) < _NEARLY_SQUARE else aspect
            if self._aspect != 1:
                self._limit.check_size(max(1, round(frame.width * self._aspect)), frame.height)
        return [self._converter.with_steady_levels(DecodedFrame(frame, self._aspect)) for frame in frames]

    def close(self) -> None:
        self.container.close()
        if self.recording is not None:
            self.recording.close()
