"""Cuts the listings into shards, as the machines ask for them."""

import heapq
from collections.abc import Collection, Mapping
from typing import NamedTuple

from flowdet.engine.wire.values import pack_any
from flowdet.node.listing import Listing


class Shard(NamedTuple):
    first: int
    end: int
    source: str


class Shards:
    def __init__(
        self, listings: Mapping[str, Listing], positions: Mapping[str, int], seekable: Collection[str] = ()
    ) -> None:
        """A shard of a `seekable` source is lengthened to the next key frame."""
        self.listings = listings
        self.seekable = seekable
        self.handed_out = {source: positions.get(source, 0) for source in listings}
        self.consumed = dict(self.handed_out)  # the driver has taken the frames before this
        self._again: list[Shard] = []

    def next(self, frames: int, shares: int, ahead: int) -> Shard | None:
        """At most `frames`, and at most 1/`shares` of what is left, so that the machines finish together.

        No source gets more than `ahead` frames in front of the driver. That bounds the records held while one
        machine is slow, or dead and not yet known to be.
        """
        if self._again:
            return heapq.heappop(self._again)
        left = {source: len(listing) - self.handed_out[source] for source, listing in self.listings.items()}
        leads = [
            (self.handed_out[source] - self.consumed[source], source) for source in left if left[source] > 0
        ]
        if not leads or min(leads)[0] >= ahead:
            return None
        source = min(leads)[1]
        first = self.handed_out[source]
        end = first + min(frames, left[source], -(-sum(left.values()) // shares))
        listing = self.listings[source]
        while source in self.seekable and end < len(listing) and not listing[end].is_key_frame:
            end += 1
        self.handed_out[source] = end
        return Shard(first, end, source)

    def give_back(self, shard: Shard) -> None:
        heapq.heappush(self._again, shard)

    def entries(self, shard: Shard) -> bytes:
        listing = self.listings[shard.source]
        return pack_any([[index, *listing[index]] for index in range(shard.first, shard.end)])
