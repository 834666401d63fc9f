import re
from collections import deque
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from flowdet.errors import OptionError
from flowdet.files import writing
from flowdet.files.storage import safe_name
from flowdet.node import Frame, Traits, note, tally
from flowdet.site import spool
from flowdet.site.alert_body import AlertBody, Template
from flowdet.site.delivery import Broker, Conflict, Receiver, Rejected, Undelivered, receiver_at
from flowdet.site.spool import EventSink, Waiting

REJECTED_FOLDER = "rejected"
BACK_OFF_S = (0.25, 0.5, 1, 2, 4, 8, 15)
_ENDING_BACK_OFF_S = 0.5
_OUTAGES_TOLD = 20  # later ones are only counted
_TRIES_BEFORE_PASSING = 5  # after these, a later event is tried, to learn whether the oldest is at fault


class Notify(EventSink):
    """Sends each event to a webhook or an MQTT broker, in order and at least once.

    Events wait in the run folder until the receiver confirms them, through its outages and the run's
    restarts. After a crash one may arrive twice, with the same `id`. Those that the receiver rejects are kept
    in rejected/, and tried again on --resume. While events do not get through, /healthz fails, and a run that
    ends with some undelivered exits with 1. The report counts those `sent`, `rejected` and still `unsent`,
    and the `overflow`.

    notify:
      type: notify
      inputs: {events: zones.events}
      options: {url: "mqtt://127.0.0.1/site/events", catch_up: true}
    """

    inputs = ("events",)
    accepts = {"events": "events"}

    url: str | None
    """http(s)://HOST/PATH gets a POST, and mqtt(s)://HOST/TOPIC a message at QoS 1. Either may start with
    USER:PASSWORD@. With null, nothing is sent."""
    body: Template | None = None
    """A template with the event's fields in braces. A mapping, such as {text: "{label} at {source}"}, is sent
    as JSON, and a string as text. By default the body is the event, as JSON."""
    headers: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] = {}
    """More HTTP headers, such as Authorization."""
    client_id: Annotated[str, Field(min_length=1, max_length=1000, coerce_numbers_to_str=True)] | None = None
    """The MQTT client's id, for a broker whose rules name it. By default "flowdet" and 16 random digits."""
    answer_s: Annotated[float, Field(gt=0, le=3600)] = 10
    """How long the receiver may take, from the connection to the end of its answer."""
    wait_s: Annotated[float, Field(ge=0, le=86_400)] = 10
    """How long a run that ends waits for what is unsent. The rest is sent on --resume."""
    max_events: Annotated[int, Field(ge=1, le=1_000_000)] = 10_000
    """The most that may wait, and the most rejected ones that are kept. Past it, the oldest are dropped."""

    @property
    def optional(self) -> tuple[str, ...]:
        """It is then called for every frame, which is when a worker passes its threads' notes on."""
        return ("events",) if self.url else ()

    @cached_property
    def _receiver(self) -> Receiver | None:
        if self.url is None:
            return None
        try:
            return receiver_at(self.url, self.answer_s, self.headers, self.client_id)
        except ValueError as error:
            raise OptionError("url", str(error)) from None

    @cached_property
    def _body(self) -> AlertBody:
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            return AlertBody(
                self.body, headers.get("content-type"), self._receiver.host if self._receiver else ""
            )
        except ValueError as error:
            raise OptionError("body", str(error)) from None

    @cached_property
    def traits(self) -> Traits:
        shown = {
            "url": self._receiver and self._receiver.shown,
            "headers": dict.fromkeys(self.headers, "***"),
            "body": None if self.body is None else "***",  # some services take their key in it
        }
        return Traits(
            writes_files=True,
            nothing_to_save=True,
            shown_options=shown,
            kept_files=[spool.FILES, f"{REJECTED_FOLDER}/*/*.json"],
        )

    def preflight(self) -> None:
        if isinstance(self._receiver, Broker) and self.headers:
            raise OptionError("headers", "MQTT has none. Put a user and password in the url.")
        if self._receiver and not isinstance(self._receiver, Broker) and self.client_id:
            raise OptionError("client_id", "it is for MQTT, and the url is a webhook's. Leave it out.")
        for name, value in self.headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]*", value):
                raise OptionError("headers", f'"{name}" should be a name with one line of ASCII.', [name])
        _ = self._body  # making it checks the template

    @property
    def _rejected_folder(self) -> Path:
        return Path(REJECTED_FOLDER, safe_name(self.node_name))

    def setup(self) -> None:
        self._outage: Undelivered | None = None  # the last failure of the outage that is going on
        self._outages = self._dropped = 0
        self._rejected: deque[Path] = deque()
        self._last_rejection = ""
        self._tried: set[int] = set()  # the numbers of the waiting events that may have arrived unconfirmed
        self._ending = False
        if self._receiver:
            spool.move_back(self.out_dir / self._rejected_folder, self._spool_folder)
            self._start()

    def process(self, frame: Frame, events: Any = None) -> None:
        if not self._receiver:
            return
        for event in self._checked(() if events is None else events):
            self._spool.add_from(frame, event)
            while len(self._spool) > self.max_events and (oldest := self._spool.oldest()):
                if self._spool.remove(oldest):
                    self._count_overflow(f"are waiting for {self._receiver.shown}")

    def _count_overflow(self, state: str) -> None:
        self._dropped += 1
        tally("overflow")
        note(
            f"Over {self.max_events} events {state}, so the oldest are dropped."
            f" {self.node_name}.max_events raises the limit."
        )

    # On the sending thread

    def _work(self) -> None:
        failures = 0
        while True:
            with self._spool.changed:
                self._spool.changed.wait_for(lambda: len(self._spool) or self._stopping.is_set())
            if self._stopping.is_set():
                return
            oldest = self._spool.oldest()
            if oldest is None or self._send(oldest) or self._passes_over(oldest, failures + 1):
                failures = 0
            else:
                self._back_off(failures)
                failures += 1

    def _back_off(self, failures: int) -> None:
        """A run that ends tries more often, but never sooner than the receiver has asked."""
        if self._outage and self._outage.retry_after_s:
            self._stopping.wait(max(self._outage.retry_after_s, BACK_OFF_S[0]))
            return
        with self._spool.changed:
            self._spool.changed.wait_for(lambda: self._ending, BACK_OFF_S[min(failures, len(BACK_OFF_S) - 1)])
        if self._ending:
            self._stopping.wait(_ENDING_BACK_OFF_S)

    def _passes_over(self, oldest: Waiting, failures: int) -> bool:
        """Takes an event for rejected if it fails both before and after a later one that gets through."""
        if failures < _TRIES_BEFORE_PASSING or not self._may_be_the_message():
            return False
        later = self._spool.waiting()[1:]
        # They take turns, as the next event may have the same fault.
        if not later or not self._send(later[(failures - _TRIES_BEFORE_PASSING) % len(later)]):
            return False
        if self._send(oldest):
            return True
        if not self._may_be_the_message():
            return False
        self._keep_rejected(oldest, f"{self._outage}, though it takes others")
        return True

    def _may_be_the_message(self) -> bool:
        return self._outage is not None and self._outage.perhaps_the_message

    def _send(self, waiting: Waiting) -> bool:
        """Whether the receiver answered it for good."""
        assert self._receiver
        try:
            self._receiver.send(self._body.of(waiting.event), self._body.content_type)
        except Undelivered as failure:
            self._tried.add(waiting.number)
            self._begin_outage(failure)
            return False
        except Rejected as answer:
            if not (isinstance(answer, Conflict) and self._may_have_arrived(waiting)):
                self._keep_rejected(waiting, str(answer))
                return True
        tally("sent")
        self._end_outage()
        self._show_trouble(None)
        self._tried.discard(waiting.number)
        self._spool.remove(waiting)
        return True

    def _may_have_arrived(self, waiting: Waiting) -> bool:
        was_rejected = waiting.extra is not None
        is_from_before = waiting.number < self._spool.first_new_number and not was_rejected
        return is_from_before or waiting.number in self._tried

    def _keep_rejected(self, waiting: Waiting, answer: str) -> None:
        assert self._receiver
        self._outage, self._last_rejection = None, answer
        self._tried.discard(waiting.number)
        text = f"{self._receiver.shown} rejects events: {answer}. They are kept in {self._rejected_folder}."
        tally("rejected")
        note(text)
        self._show_trouble(text)
        with self._spool.changed:  # so that `close` finds the event either waiting or rejected
            folder = self.out_dir / self._rejected_folder
            self._rejected.append(self._spool.move_out(waiting, folder, {"rejected": answer}))
            if len(self._rejected) > self.max_events:
                with writing(folder):
                    self._rejected.popleft().unlink(missing_ok=True)
                self._count_overflow("have been rejected")

    def _begin_outage(self, failure: Undelivered) -> None:
        assert self._receiver
        text = f"Events cannot be sent to {self._receiver.shown}: {failure}. They wait on disk"
        if self._outage is None:
            self._outages += 1
            tally("outages")
            self._note_outage(text)
        self._outage = failure
        self._show_trouble(f"{text}.")

    def _end_outage(self) -> None:
        assert self._receiver
        if self._outage:
            self._outage = None
            self._note_outage(f"Events reach {self._receiver.shown} again")

    def _note_outage(self, text: str) -> None:
        if self._outages <= _OUTAGES_TOLD:
            note(f"{text} (outage {self._outages}).")

    def _show_trouble(self, reason: str | None) -> None:
        """A try that ends after `close` has given up must not take back what that has said."""
        with self._spool.changed:
            if not self._stopping.is_set():
                self.set_trouble(reason)

    # At the end

    def close(self) -> None:
        if not self._receiver:
            return
        with (changed := self._spool.changed):
            self._ending = True
            changed.notify_all()
            changed.wait_for(lambda: not len(self._spool) or self._crash, self.wait_s)
            self._stopping.set()
            changed.notify_all()
            unsent = len(self._spool)
        self._checked(())
        self.set_trouble(" ".join(self._undelivered(unsent, self._receiver.shown)) or None)

    def _undelivered(self, unsent: int, where: str) -> list[str]:
        sentences = []
        if unsent:
            tally("unsent", unsent)
            sentences.append(
                f"{unsent} event(s) had not reached {where} after {self.wait_s:g} s:"
                f" {self._outage or 'it is slow'}. They stay in the run folder, and --resume sends them."
            )
            note(sentences[-1])
        if self._rejected:
            sentences.append(
                f"{len(self._rejected)} event(s) were rejected by {where}: {self._last_rejection}."
                f" They are in {self._rejected_folder}, and --resume tries them again."
            )
        if self._dropped:
            sentences.append(f"{self._dropped} event(s) were dropped, as there were over max_events.")
        return sentences
