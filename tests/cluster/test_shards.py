from hypothesis import given
from hypothesis import strategies as st

from flowdet.cluster.shards import Shards
from flowdet.node.listing import Listing


@given(st.lists(st.tuples(st.integers(0, 80), st.integers(0, 90)), min_size=1, max_size=3), st.randoms())
def test_each_frame_after_the_resume_point_is_done_once_whatever_is_lost(sources, random):
    listings = {str(n): Listing(range(length)) for n, (length, _) in enumerate(sources)}
    starts = {str(n): start for n, (_, start) in enumerate(sources)}
    shards, done = Shards(listings, starts), []
    while shard := shards.next(random.randint(1, 20), random.randint(1, 6), 1000):
        if random.random() < 0.3 and len(done) % 7:
            shards.give_back(shard)
            shard = shards.next(1, 1, 1000)
        done += [(shard.source, index) for index in range(shard.first, shard.end)]
    assert sorted(done) == [(s, index) for s in listings for index in range(starts[s], len(listings[s]))]


def test_a_shard_of_video_ends_at_a_key_frame():
    listing = Listing([{"key_frame": index % 30 == 0} for index in range(100)])
    shards = Shards({"read": listing}, {"read": 7}, seekable={"read"})
    ends = [shards.next(frames, 1, 1000).end for frames in (5, 30, 31)]
    assert ends == [30, 60, 100]


def test_machines_wait_for_the_driver_but_a_lost_shard_goes_out_again():
    shards = Shards({"read": Listing(range(100))}, {})
    first, _ = shards.next(5, 1, 10), shards.next(5, 1, 10)
    assert shards.next(5, 1, 10) is None
    shards.give_back(first)
    assert shards.next(5, 1, 10) == first
    shards.consumed["read"] = 1
    assert shards.next(5, 1, 10).first == 10
