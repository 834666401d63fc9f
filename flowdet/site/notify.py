import json
import re
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from flowdet.errors import OptionError
from flowdet.node import Frame, Traits, note, tally
from flowdet.site.delivery import Receiver, Rejected, Undelivered
from flowdet.site.spool import EventSink, Waiting

BACK_OFF_S = (0.25, 0.5, 1, 2, 4, 8, 15)
_ENDING_BACK_OFF_S = 0.5
_OUTAGES_TOLD = 20  # later ones are only counted


class Notify(EventSink):
    """Sends each event as JSON to a webhook or an MQTT broker, in order and at least once.

    Events wait in the run folder until the receiver confirms them, through its outages and the run's
    restarts. After a crash one may arrive twice, with the same `id`. The report counts those `sent`, those
    still `unsent` at the end, those `rejected` with the status 400, 413 or 422, and the `overflow`.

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
    headers: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] = {}
    """More HTTP headers, such as Authorization."""
    answer_s: Annotated[float, Field(gt=0, le=3600)] = 10
    """How long the receiver may take to answer."""
    wait_s: Annotated[float, Field(ge=0, le=86_400)] = 10
    """How long a run that ends waits for what is unsent. The rest is sent on --resume."""
    max_events: Annotated[int, Field(ge=1, le=1_000_000)] = 10_000
    """The most that may wait. Past it, the oldest are dropped."""

    @property
    def optional(self) -> tuple[str, ...]:
        """It is then called for every frame, which is when a worker passes its threads' notes on."""
        return ("events",) if self.url else ()

    @cached_property
    def _receiver(self) -> Receiver | None:
        try:
            return None if self.url is None else Receiver(self.url, self.headers, self.answer_s)
        except ValueError as error:
            raise OptionError("url", str(error)) from None

    @cached_property
    def traits(self) -> Traits:
        shown = {
            "url": self._receiver and self._receiver.shown,
            "headers": dict.fromkeys(self.headers, "***"),
        }
        return Traits(writes_files=True, nothing_to_save=True, shown_options=shown)

    def preflight(self) -> None:
        if self._receiver and self._receiver.is_mqtt and self.headers:
            raise OptionError("headers", "MQTT has none. Put a user and password in the url.")
        for name, value in self.headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]*", value):
                raise OptionError("headers", f'"{name}" should be a name with one line of ASCII.', [name])

    def setup(self) -> None:
        self._trouble = ""
        self._outages = 0
        self._ending = False
        if self._receiver:
            self._start()

    def process(self, frame: Frame, events: Any = None) -> None:
        if not self._receiver:
            return
        for event in self._checked(() if events is None else events):
            self._spool.add(event)
            while len(self._spool) > self.max_events and (oldest := self._spool.oldest()):
                if self._spool.remove(oldest):
                    tally("overflow")
                    note(
                        f"Over {self.max_events} events are waiting for {self._receiver.shown}, so the oldest"
                        f" are dropped. {self.node_name}.max_events raises the limit."
                    )

    def _work(self) -> None:
        spool, failures = self._spool, 0
        while True:
            with spool.changed:
                spool.changed.wait_for(lambda: len(spool) or self._stopping.is_set())
            if self._stopping.is_set():
                return
            if (oldest := spool.oldest()) and not self._send(oldest):
                with spool.changed:
                    spool.changed.wait_for(
                        lambda: self._ending, BACK_OFF_S[min(failures, len(BACK_OFF_S) - 1)]
                    )
                self._stopping.wait(_ENDING_BACK_OFF_S * self._ending)
                failures += 1
            else:
                failures = 0

    def _send(self, waiting: Waiting) -> bool:
        """Whether the receiver answered it for good."""
        assert self._receiver
        where = self._receiver.shown
        try:
            self._receiver.send(json.dumps(waiting.event).encode())
            tally("sent")
        except Rejected as answer:
            tally("rejected")
            note(f"Events that {where} rejects are not sent again: {answer}.")
        except Undelivered as trouble:
            if not self._trouble:
                self._outages += 1
                tally("outages")
                self._note_outage(f"Events cannot be sent to {where}: {trouble}. They wait on disk")
            self._trouble = str(trouble)
            return False
        if self._trouble:
            self._trouble = ""
            self._note_outage(f"Events reach {where} again")
        self._spool.remove(waiting)
        return True

    def _note_outage(self, text: str) -> None:
        if self._outages <= _OUTAGES_TOLD:
            note(f"{text} (outage {self._outages}).")

    def close(self) -> None:
        if not self._receiver:
            return
        spool = self._spool
        with spool.changed:
            self._ending = True
            spool.changed.notify_all()
            spool.changed.wait_for(lambda: not len(spool) or self._crash, self.wait_s)
            self._stopping.set()
            spool.changed.notify_all()
        self._checked(())
        if unsent := len(spool):
            tally("unsent", unsent)
            note(
                f"{unsent} event(s) had not reached {self._receiver.shown} after {self.wait_s:g} s:"
                f" {self._trouble or 'it is slow'}. They stay in the run folder, and --resume sends them."
            )
