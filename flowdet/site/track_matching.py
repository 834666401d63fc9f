"""Decides which of a frame's boxes belongs to which track.

A box goes to the track under which it is likeliest, and not to the one that it overlaps most: at a low frame
rate nothing overlaps.
"""

from bisect import bisect
from collections.abc import Collection, Sequence

from flowdet.site.rest import area
from flowdet.site.track_filter import NO_TRACK, Observation, TrackFilter, reach

# Costs, as negative log-likelihoods.
_MOST_COST = 8.0  # a box that fits worse is something new
_MOST_DOUBT = 5.0  # how much of that a vague track can use up, or at a low frame rate nothing would match
_NEW_COURSE_COST = 3.0  # for a track that is unconfirmed, or has just turned
_WEAK_BOX_COST = 2.0
_OTHER_CLASS_COST = 3.0  # it decides only between boxes that fit, as a detector may waver between classes

_PAN_S = 0.3  # a shift of the whole picture is taken to have built up over this long
_PAN_NOISE = 0.5  # a shift whose square is under this share of its variance is none

Pairs = dict[int, Observation]  # by the track's position in its list


def associate(tracks: list[TrackFilter], found: Sequence[Observation], seconds: float) -> Pairs:
    """Gives tracks their boxes. It moves those that the camera, or a turn, has left in the wrong place."""
    variances = [track.pixel_variance() for track in tracks]
    pairs = cheapest_pairs(tracks, variances, found)
    in_sight = [
        position
        for position, one in enumerate(tracks)
        if one.id != NO_TRACK and not (one.unseen_s or one.is_parked)
    ]

    dx, dy = _camera_shift([(tracks[at], variances[at], pairs[at]) for at in in_sight if at in pairs])
    if dx or dy:
        vx, vy = dx / (seconds + _PAN_S), dy / (seconds + _PAN_S)
        for track in (one for one in tracks if not one.is_parked):
            track.x, track.y, track.vx, track.vy = track.x + dx, track.y + dy, track.vx + vx, track.vy + vy
        if dx * dx + dy * dy > min(variances) / 4:  # a smaller shift would hardly change the pairs
            pairs = cheapest_pairs(tracks, variances, found)

    # One that stands still may show only in part, as when the bus that hid it drives off.
    for position, track in enumerate(tracks if len(pairs) < len(found) else ()):
        if position not in pairs and track.id != NO_TRACK and track.rest.is_still:
            parts = [
                box
                for box in unpaired(found, pairs)
                if box.kind == track.kind and track.rest.holds(box.corners)
            ]
            if parts:
                track.park()
                pairs[position] = max(parts, key=lambda box: area(box.corners))

    # One that was in sight and has no box may have stopped or turned, more sharply than the filter allows.
    if len(pairs) < len(found) and (missing := [position for position in in_sight if position not in pairs]):
        turned = [tracks[position].turned() for position in missing]
        for track in turned:
            track.predict(seconds)
        variances = [track.pixel_variance() for track in turned]
        for number, box in cheapest_pairs(turned, variances, unpaired(found, pairs), turned=True).items():
            tracks[missing[number]], pairs[missing[number]] = turned[number], box
    return pairs


def unpaired(found: Sequence[Observation], pairs: Pairs) -> list[Observation]:
    taken = {box.row for box in pairs.values()}
    return [box for box in found if box.row not in taken]


def cheapest_pairs(
    tracks: Sequence[TrackFilter],
    variances: Sequence[float],
    found: Sequence[Observation],
    turned: bool = False,
) -> Pairs:
    """Greedily: on MOTChallenge sequences the optimal assignment scored no better."""
    left_to_right = sorted(found)
    xs, candidates = [box.x for box in left_to_right], []
    for position, (track, variance) in enumerate(zip(tracks, variances, strict=True)):
        doubt = track.vagueness() + (
            _NEW_COURSE_COST if turned or track.is_parked or track.id == NO_TRACK else 0
        )
        allowed = _MOST_COST - min(doubt, _MOST_DOUBT)
        x, y, radius = track.x, track.y, reach(allowed, variance)
        for box in left_to_right[bisect(xs, x - radius) : bisect(xs, x + radius)]:
            if -radius < box.y - y < radius and (box.kind == track.kind or track.has_shape_of(box)):
                cost = track.misfit(box, variance) + _WEAK_BOX_COST * (1 - box.worth)
                if cost < allowed:
                    cost += doubt + (0 if box.kind == track.kind else _OTHER_CLASS_COST)
                    candidates.append((cost, position, box))
    pairs: Pairs = {}
    taken = set()
    for _, position, box in sorted(candidates):
        if position not in pairs and box.row not in taken:
            pairs[position] = box
            taken.add(box.row)
    return pairs


def _camera_shift(matches: Collection[tuple[TrackFilter, float, Observation]]) -> tuple[float, float]:
    """The error that tracks of these variances have in common, less what their noise would explain."""
    if len(matches) < 2:
        return 0, 0
    total = sum_x = sum_y = 0.0
    for track, variance, box in matches:
        dx, dy = box.x - track.x, box.y - track.y
        weight = 1 / (variance + (dx * dx + dy * dy) / 4)
        total, sum_x, sum_y = total + weight, sum_x + weight * dx, sum_y + weight * dy
    noise = _PAN_NOISE / total
    dx, dy = (mean - noise / mean if mean * mean > noise else 0 for mean in (sum_x / total, sum_y / total))
    return dx, dy
