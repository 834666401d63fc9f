"""A snapshot as its difference from the one before, so that the journal grows by what has changed.

A node that serves many sources keeps them all in one snapshot, of which a frame changes one source's part.
The bytes are compared as they are, so this works for any node. zlib's preset dictionary would do the same,
but only up to 32 KiB.
"""

import base64

# Each piece is either new bytes in base64, or the start and length of a run of the earlier bytes.
Delta = list[str | list[int]]

_LEAST_BLOCK = 32
_MOST_BLOCKS = 512  # which bounds the time that a large snapshot takes
_REACH_BLOCKS = 128  # how far from its expected place a block is looked for


def difference(old: bytes, new: bytes) -> Delta:
    block = max(_LEAST_BLOCK, len(new) // _MOST_BLOCKS)
    pieces: Delta = []
    done = at = moved = 0
    while old and at + block <= len(new):
        found = _find(old, new[at : at + block], at + moved)
        if found < 0:
            at += max(block, (at - done) // 4)  # The longer nothing matches, the less is tried.
            continue
        if at > done:
            pieces.append(base64.b64encode(new[done:at]).decode())
        length = _common_length(old, found, new, at, block)
        pieces.append([found, length])
        moved = found - at
        done = at = at + length
    if done < len(new):
        pieces.append(base64.b64encode(new[done:]).decode())
    return pieces


def patched(old: bytes, pieces: Delta) -> bytes:
    return b"".join(
        base64.b64decode(piece) if isinstance(piece, str) else old[piece[0] : piece[0] + piece[1]]
        for piece in pieces
    )


def _find(old: bytes, block: bytes, expected: int) -> int:
    if old.startswith(block, expected):
        return expected
    reach = _REACH_BLOCKS * len(block)
    return old.find(block, max(0, expected - reach), expected + reach)


def _common_length(old: bytes, old_at: int, new: bytes, new_at: int, block: int) -> int:
    """To within a block. The step doubles while the bytes agree, and halves when they do not."""
    length = step = block
    while step >= block and (part := new[new_at + length : new_at + length + step]):
        if old.startswith(part, old_at + length):
            length, step = length + len(part), step * 2
        else:
            step //= 2
    return length
