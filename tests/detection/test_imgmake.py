import numpy as np
import pytest

from flowdet import FlowdetError, Frame
from flowdet.detection.imgmake import ImgMake


def dirty_frame():
    """Pooled memory holds whatever the last frame left."""
    return Frame(_allocate=lambda shape, dtype: np.full(shape, 77, dtype))


@pytest.mark.parametrize("shape", [(17, 31), (17, 31, 1), (17, 31, 2), (17, 31, 3), (17, 31, 4), (1, 300, 3)])
def test_every_byte_is_the_pixel_xor_0x80_and_spare_channels_are_zero(shape):
    image = np.resize(np.arange(256, dtype=np.uint8), shape)
    tensor = ImgMake().process(dirty_frame(), image=image)["tensor"]
    assert (tensor.dtype, tensor.shape) == (np.int8, (1, 1, *shape[:2], 4))
    pixels = image.reshape(shape[0] * shape[1], -1).tolist()
    assert tensor.tobytes() == b"".join(bytes(v ^ 0x80 for v in pixel).ljust(4, b"\0") for pixel in pixels)


def test_strided_read_only_stacks_and_six_channels_pack_too():
    stack = np.random.default_rng(0).integers(0, 256, (2, 8, 20, 6), np.uint8)[:, ::-1, ::2]
    stack.flags.writeable = False
    tensor = ImgMake().process(dirty_frame(), image=stack)["tensor"]
    assert tensor.shape == (2, 2, 8, 10, 4)
    lanes = np.concatenate([tensor[:, 0], tensor[:, 1]], axis=3)
    assert np.array_equal(lanes[..., :6], stack.astype(int) - 128)
    assert not lanes[..., 6:].any()


@pytest.mark.parametrize("image", [np.zeros((4, 4, 3), np.float32), np.zeros((4, 4, 5), np.uint8)])
def test_anything_else_is_refused(image):
    with pytest.raises(FlowdetError, match="must be uint8"):
        ImgMake().process(Frame(), image=image)
