"""Brings what a node logs to the handlers of the program that runs the graph.

A worker takes that program's levels, so a disabled call costs what it does anywhere. Each record goes over a
socket of its own, and the call returns once the supervisor has handled the record. So any thread may log, a
crash loses no line, and a flood cannot fill the memory.

A module that adds a handler or a filter as it is imported does so in both processes. The worker therefore
runs only those of which the program has no like, such as a handler that `setup` adds.
"""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import zmq

from flowdet.engine.wire import messages
from flowdet.engine.wire.values import pack_any, unpack_any
from flowdet.platform.endpoint import Endpoint

LOG_SENDER = b"log "  # how the identity of a socket that sends records begins

node_on_this_thread: ContextVar[str | None] = ContextVar("node_on_this_thread", default=None)

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def _loggers() -> list[logging.Logger]:
    named = logging.root.manager.loggerDict.copy().values()
    return [logging.root, *(logger for logger in named if isinstance(logger, logging.Logger))]


def _likeness(part: Any) -> str:
    """What is the same for a handler or a filter in each process that makes it."""
    kind = getattr(part, "__qualname__", type(part).__qualname__)
    return f"{kind} {getattr(part, 'baseFilename', '')}"


# In the program that runs the graph


def logging_settings() -> dict[str, Any]:
    loggers = _loggers()
    return {
        "disable": logging.root.manager.disable,
        "levels": {logger.name: logger.level for logger in loggers if logger.level or not logger.parent},
        "parts": {
            logger.name: [_likeness(part) for part in parts]
            for logger in loggers
            if (parts := [*logger.handlers, *logger.filters])
        },
        "configured": bool(logging.root.handlers),
    }


def handle_record(message: messages.Log) -> None:
    record = logging.makeLogRecord(message.fields)
    for name, packed in message.objects.items():
        with contextlib.suppress(Exception):  # its class cannot be imported here, so its text stands in
            setattr(record, name, unpack_any(packed))
    logger = logging.getLogger(record.name)
    if logger.hasHandlers() or not message.handled:  # or Python's last resort would print it again
        try:
            logger.handle(record)
        except Exception:  # a filter's bug is reported as a handler's is, and does not end the run
            logging.Handler().handleError(record)


@contextlib.contextmanager
def naming_records() -> Iterator[None]:
    """Gives `node` to the records of the nodes that run in this process."""

    def name_node(record: logging.LogRecord) -> bool:
        if node := node_on_this_thread.get():
            vars(record).setdefault("node", node)
        return True

    handlers = {handler for logger in _loggers() for handler in logger.handlers}
    for handler in handlers:
        handler.filters.insert(0, name_node)  # first, so that the program's own filters see the name
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(name_node)


# In a worker


@contextlib.contextmanager
def forwarding_after_imports(
    settings: dict[str, Any], endpoint: Endpoint, node_at_work: Callable[[], str]
) -> Iterator[None]:
    """Import the nodes in this block. The program has imported them too, and has had what they log then."""
    if settings["configured"]:  # so that basicConfig() does nothing here either
        logging.root.addHandler(logging.NullHandler())
    logging.disable()
    yield
    for name, level in settings["levels"].items():
        logging.getLogger(name).setLevel(level)
    logging.disable(settings["disable"])
    forwarder = _Forwarder(endpoint, settings["parts"], node_at_work)
    # A handler on the root would miss the loggers that do not propagate, and could not hold back the rest.
    logging.Logger.handle = lambda self, record: forwarder.route(self, record)  # type: ignore[method-assign]


class _Forwarder(logging.Handler):
    def __init__(
        self, endpoint: Endpoint, programs_parts: dict[str, list[str]], node_at_work: Callable[[], str]
    ) -> None:
        super().__init__()
        self._endpoint = endpoint
        self._programs_parts = programs_parts
        self._node_at_work = node_at_work
        self._sockets: dict[int, zmq.Socket[bytes]] = {}  # by pid, as a node's forked child needs its own

    def route(self, logger: logging.Logger, record: logging.LogRecord) -> None:
        vars(record).setdefault("node", self._node_at_work())
        own_filters = logging.Filterer()
        own_filters.filters = self._only_here(logger, logger.filters)
        if not own_filters.filter(record):
            return
        handled = program_listens = False
        current: logging.Logger | None = logger
        while current:
            program_listens |= current.name in self._programs_parts
            for handler in self._only_here(current, current.handlers):
                handled = True
                if record.levelno >= handler.level:
                    handler.handle(record)
            if handled and not current.propagate and not program_listens:
                return  # a library that only this worker has imported keeps its records to itself
            current = current.parent if current.propagate else None
        try:
            self._send(_as_message(record, handled))
        except Exception:
            self.handleError(record)

    def _only_here(self, logger: logging.Logger, parts: list[Any]) -> list[Any]:
        theirs = self._programs_parts.get(logger.name, ())
        return [part for part in parts if _likeness(part) not in theirs]

    def _send(self, message: messages.Log) -> None:
        assert self.lock
        with self.lock:
            if (socket := self._sockets.get(os.getpid())) is None:
                socket = self._sockets[os.getpid()] = zmq.Context().socket(zmq.DEALER)
                socket.routing_id = LOG_SENDER + os.urandom(8)
                self._endpoint.connect(socket)
            socket.send(messages.message_packer()(message))
            socket.recv()


def _as_message(record: logging.LogRecord, handled: bool) -> messages.Log:
    fields = vars(record) | {"msg": record.getMessage(), "args": (), "exc_info": None}
    if record.exc_info and not record.exc_text:
        fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
    given = {name: value for name, value in fields.items() if name not in _STANDARD_FIELDS}
    if isinstance(record.msg, dict) and not record.args:  # as structured logging has it
        given["msg"] = record.msg
    objects = {}
    for name, value in given.items():
        if type(value) is not str:
            fields[name] = repr(value)
            with contextlib.suppress(Exception):  # it cannot be sent, so its text stands in
                objects[name] = pack_any(value)
    return messages.Log(fields, objects, handled)
