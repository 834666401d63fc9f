"""One track's Kalman filter of constant velocity.

Its lengths are in units of the track's own size and its times in seconds, so the same constants serve any
resolution and frame rate. It is plain Python, which is quicker than NumPy for the few boxes that a frame
usually has.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from flowdet.site.rest import Box, Rest, scaled

NO_TRACK = -1

# Variances.
_CENTRE_NOISE = 0.07**2  # of a detector's box
_SIZE_NOISE = 0.12**2
_FIRST_SPEED = 4.0**2  # in sizes a second
_SPEED_DRIFT = 0.25**2  # gained in a second
_SIZE_DRIFT = 0.3**2

_PADDING = 10  # pixels added to each size, as a tiny box trembles by more than its share
_SAME_SHAPE = 0.35  # how far the logs of width and height may differ for a box of another class to fit


class Observation(NamedTuple):
    """A box, as the filter sees it."""

    x: float
    y: float
    log_width: float
    log_height: float
    kind: float  # its class
    worth: float  # from 0 to 1, by its score
    row: int  # in the frame's detections
    corners: Box


@dataclass(slots=True)
class TrackFilter:
    x: float
    y: float
    log_width: float
    log_height: float
    kind: float  # of its last box
    evidence: float  # the worth of all its boxes
    last_x: float  # of its last box
    last_y: float
    id: int = NO_TRACK
    unseen_s: float = 0.0
    vx: float = 0.0
    vy: float = 0.0
    # Both axes share their variances.
    centre_var: float = _CENTRE_NOISE
    covar: float = 0.0
    speed_var: float = _FIRST_SPEED
    size_var: float = _SIZE_NOISE
    is_parked: bool = False  # it is looked for only in its place, until it is seen again
    rest: Rest = field(kw_only=True)

    @classmethod
    def starting_at(cls, box: Observation) -> "TrackFilter":
        shape = (box.x, box.y, box.log_width, box.log_height)
        return cls(*shape, box.kind, box.worth, box.x, box.y, rest=Rest(box.corners))

    def turned(self) -> "TrackFilter":
        """Itself at its last box, with its course forgotten."""
        x, y = self.last_x, self.last_y
        shape = (x, y, self.log_width, self.log_height)
        return TrackFilter(
            *shape, self.kind, self.evidence, x, y, self.id, size_var=self.size_var, rest=self.rest
        )

    def park(self) -> None:
        """Leaves it where it stood, or else at its last box."""
        self.x, self.y = self.last_x, self.last_y
        if self.rest.is_still:
            self.x, self.y, self.log_width, self.log_height = shape_of(self.rest.place)
        self.vx = self.vy = self.covar = 0.0
        self.centre_var, self.size_var, self.speed_var = _CENTRE_NOISE, _SIZE_NOISE, _FIRST_SPEED
        self.is_parked = True

    def scale(self, across: float, down: float) -> None:
        self.x, self.vx, self.last_x = self.x * across, self.vx * across, self.last_x * across
        self.y, self.vy, self.last_y = self.y * down, self.vy * down, self.last_y * down
        self.log_width += math.log(across)
        self.log_height += math.log(down)
        self.rest = self.rest._replace(place=scaled(self.rest.place, across, down))

    def predict(self, seconds: float) -> None:
        if self.is_parked:
            return
        drift = _SPEED_DRIFT * seconds
        self.x += seconds * self.vx
        self.y += seconds * self.vy
        self.centre_var += seconds * (2 * self.covar + seconds * (self.speed_var + drift / 3))
        self.covar += seconds * (self.speed_var + drift / 2)
        self.speed_var += drift
        self.size_var += _SIZE_DRIFT * seconds

    def correct(self, box: Observation) -> None:
        x, y, log_width, log_height, kind, worth, _, _ = box
        spread, dx, dy = self.centre_var + _CENTRE_NOISE, x - self.x, y - self.y
        gain, speed_gain = self.centre_var / spread, self.covar / spread
        size_gain = self.size_var / (self.size_var + _SIZE_NOISE)
        self.x += gain * dx
        self.y += gain * dy
        self.vx += speed_gain * dx
        self.vy += speed_gain * dy
        self.log_width += size_gain * (log_width - self.log_width)
        self.log_height += size_gain * (log_height - self.log_height)
        self.speed_var -= speed_gain * self.covar
        self.centre_var *= 1 - gain
        self.covar *= 1 - gain
        self.size_var *= 1 - size_gain
        self.evidence += worth
        self.unseen_s, self.last_x, self.last_y = 0.0, x, y
        self.kind, self.is_parked = kind, False

    def pixel_variance(self) -> float:
        """Of its next box's centre."""
        return (self.centre_var + _CENTRE_NOISE) * math.exp(self.log_width + self.log_height)

    def vagueness(self) -> float:
        """The negative log-likelihood of a box that fits it exactly."""
        return math.log1p(self.centre_var / _CENTRE_NOISE)

    def misfit(self, box: Observation, pixel_variance: float) -> float:
        """What the box's errors add to that. They follow Student's t, as a half-hidden object is far off."""
        dx, dy = box.x - self.x, box.y - self.y
        wider, taller = box.log_width - self.log_width, box.log_height - self.log_height
        # Widths vary more than heights: legs and arms swing sideways.
        size_errors = (wider * wider / 2 + taller * taller * 2) / (self.size_var + _SIZE_NOISE)
        return 4 * math.log1p(((dx * dx + dy * dy) / pixel_variance + size_errors) / 4)

    def has_shape_of(self, box: Observation) -> bool:
        return max(abs(box.log_width - self.log_width), abs(box.log_height - self.log_height)) < _SAME_SHAPE


def reach(misfit: float, pixel_variance: float) -> float:
    """The distance in pixels that alone makes that misfit."""
    return math.sqrt(4 * math.expm1(misfit / 4) * pixel_variance)


def shape_of(box: Box) -> tuple[float, float, float, float]:
    """Its centre, and the logs of its width and height."""
    x1, y1, x2, y2 = box
    return (x1 + x2) / 2, (y1 + y2) / 2, math.log(abs(x2 - x1) + _PADDING), math.log(abs(y2 - y1) + _PADDING)
