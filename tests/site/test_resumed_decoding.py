import av

from flowdet.site.resumed_decoding import last_frame
from tests.media.films import encode, number_of, numbered


def test_each_frame_is_right_in_whatever_order_they_are_asked_for(tmp_path):
    frames = [numbered((48, 64, 3), 4 * number) for number in range(8)]
    with av.open(str(encode(tmp_path / "clip.h264", frames, tune="zerolatency", sc_threshold="0"))) as clip:
        packets = [bytes(packet) for packet in clip.demux(video=0) if packet.size]
    for number in (2, 2, 5, 1, 7, 6):
        assert number_of(last_frame("h264", packets[: number + 1]).to_ndarray(format="bgr24")) == 4 * number
    assert last_frame("h264", packets[1:3]) is None  # without a key frame
