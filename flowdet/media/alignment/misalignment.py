"""Notices a run whose colour and thermal pictures are plainly misaligned, since nothing else would show it.

It looks only at the pairs whose number is a power of two, and only until it knows. One aligned pair with
clear edges settles it. Pictures that merely fail to match may be dark or plain, so the note is given only
when a search finds that they do match, somewhere else.
"""

from collections import deque
from typing import Any

from numpy.typing import NDArray

from flowdet.media.alignment.edges import Matrix, Pyramid, Size, in_centred
from flowdet.media.alignment.estimate import LEAST_COVERAGE, Pair, best_guesses, by_size, distance, refined
from flowdet.media.alignment.search import Grid
from flowdet.media.alignment.tiles import TileMatches
from flowdet.media.image.pixels import to_bytes
from flowdet.node import note

_SIDE = 120
_GRID = Grid(side=64, step=0.08, turns=(-4, 0, 4), aspect_steps=(0,))
_FIRST_SEARCH = 64  # pairs. A shorter run is searched at its end, where that holds up no frame
_CLEAR_MARGIN = 6
_WIDE_COVERAGE = 0.4  # a turn or a zoom leaves the middle aligned
_PLAINLY = 0.035  # of the picture's side, 19 pixels of 640x480. Published "aligned" pairs reach 0.03


class MisalignmentWatch:
    def __init__(self, source: str) -> None:
        self._source = source
        self._unsearched: deque[Pair] = deque(maxlen=5)
        self._placed: dict[tuple[Size, Size], Matrix] = {}  # how the reader lines up pairs of those sizes
        self._seen, self._next_search = 0, _FIRST_SEARCH
        self._settled = False

    def see(self, colour: NDArray[Any], thermal: NDArray[Any], homography: Matrix | None) -> None:
        """A pair as it was decoded, and the homography that it gets, if it is not just resized."""
        self._seen += 1
        if self._settled or self._seen.bit_count() > 1:
            return
        pair = Pair(Pyramid(to_bytes(colour), _SIDE), Pyramid(to_bytes(thermal), _SIDE))
        if not pair.blank:
            self._unsearched.append(pair)
            self._placed[pair.sizes] = placed = in_centred(homography, *pair.sizes)
            matches = TileMatches([pair.colour], [pair.thermal], placed, _SIDE)
            self._settled = matches.margin >= _CLEAR_MARGIN and matches.coverage >= _WIDE_COVERAGE
        if self._seen >= self._next_search:
            self._next_search = 8 * self._seen
            self.search()

    def search(self) -> None:
        for pairs in by_size(self._unsearched):
            if self._settled:
                break
            (guess,) = best_guesses(pairs, _GRID, count=1)
            fit, sizes = refined(pairs, guess, (_SIDE, _SIDE)), pairs[0].sizes
            self._settled = fit.margin >= _CLEAR_MARGIN and fit.coverage >= LEAST_COVERAGE
            if self._settled and distance(self._placed[sizes], fit.matrix, sizes) >= _PLAINLY:
                note(
                    f'The colour and thermal pictures of "{self._source}" are plainly misaligned, which costs'
                    " much accuracy. Run `flowdet align --rgb PATH --ir PATH -o rig.yaml`, then add"
                    f" {self._source}.homography=rig.yaml."
                )
        self._unsearched.clear()
