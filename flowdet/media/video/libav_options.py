"""Finds the FFmpeg options that nothing takes.

libav hands such options back to its caller, but PyAV drops them, and has no way to list the options either.
So this module asks the library that PyAV has loaded, through the functions of its public API.
"""

import ctypes
import functools
from collections.abc import Iterable, Iterator
from ctypes import byref, c_char_p, c_int, c_void_p
from pathlib import Path
from typing import Any

from flowdet.errors import did_you_mean

_SIGNATURES: dict[str, tuple[str, list[Any]]] = {
    "avformat_get_class": ("avformat", []),
    "avio_protocol_get_class": ("avformat", [c_char_p]),
    "av_find_input_format": ("avformat", [c_char_p]),
    "avcodec_get_class": ("avcodec", []),
    "av_opt_next": ("avutil", [c_void_p, c_void_p]),
    "av_opt_child_class_iterate": ("avutil", [c_void_p, c_void_p]),
}


class _InputFormat(ctypes.Structure):
    """The start of AVInputFormat."""

    _fields_ = (
        ("name", c_char_p),
        ("long_name", c_char_p),
        ("flags", c_int),
        ("extensions", c_char_p),
        ("codec_tag", c_void_p),
        ("priv_class", c_void_p),
    )


class _Option(ctypes.Structure):
    """The start of AVOption."""

    _fields_ = (("name", c_char_p), ("help", c_char_p), ("offset", c_int))


def unknown_options(names: Iterable[str]) -> Iterator[str]:
    """A sentence for each name that no part of FFmpeg has."""
    for name in names:
        if (known := _all_options()) and name not in known:
            advice = did_you_mean(name, known)
            advice = advice if advice.endswith("?") else "`ffmpeg -h full` lists the options."
            yield f'PyAV\'s FFmpeg has no input option "{name}", so it has no effect. {advice}'


def options_of_other_inputs(names: Iterable[str], demuxer: str, *, is_remote: bool) -> list[str]:
    """The names that FFmpeg has, but only for other kinds of input."""
    return [name for name in names if name in _all_options() and name not in _taken_by(demuxer, is_remote)]


@functools.cache
def _all_options() -> frozenset[str]:
    """Empty where the library cannot be asked."""
    try:
        roots = _call("avformat_get_class"), _call("avcodec_get_class")
        return frozenset(name for root in roots for name in _options_under(root))
    except (OSError, AttributeError):
        return frozenset()


@functools.cache
def _taken_by(demuxer: str, is_remote: bool) -> frozenset[str]:
    container = _call("avformat_get_class")
    found = _call("av_find_input_format", demuxer.partition(",")[0].encode())
    if not found:
        return _all_options()
    # The container's first child is its I/O, which has every protocol under it.
    protocols = next(_children_of(container)) if is_remote else _call("avio_protocol_get_class", b"file")
    classes = (_call("avcodec_get_class"), protocols, _InputFormat.from_address(found).priv_class)
    return frozenset(_options_of(container)).union(*(_options_under(one) for one in classes if one))


def _options_under(av_class: int) -> Iterator[str]:
    yield from _options_of(av_class)
    for child in _children_of(av_class):
        yield from _options_under(child)


def _options_of(av_class: int) -> Iterator[str]:
    owner, address = c_void_p(av_class), None  # To libav, an object is whatever starts with its class.
    while address := _call("av_opt_next", byref(owner), address):
        option = _Option.from_address(address)
        if option.offset:  # The named values of an option are listed too, but are stored nowhere.
            yield option.name.decode()


def _children_of(av_class: int) -> Iterator[int]:
    position = c_void_p()
    while child := _call("av_opt_child_class_iterate", av_class, byref(position)):
        yield child


def _call(name: str, *arguments: Any) -> Any:
    return _function(name)(*arguments)


@functools.cache
def _function(name: str) -> Any:
    import av
    from av.container import core

    library, argument_types = _SIGNATURES[name]
    # Windows needs the library's own file. Elsewhere a module also leads to the libraries that it uses.
    dll = next(Path(av.__file__).parent.with_name("av.libs").glob(f"{library}-*.dll"), None)
    function = getattr(ctypes.CDLL(str(dll or core.__file__)), name)
    function.argtypes, function.restype = argument_types, c_void_p
    return function
