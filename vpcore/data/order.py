"""A seeded shuffle that needs no memory and no state, however large the data set is."""

import hashlib


def shuffled(position: int, size: int, seed: int) -> int:
    """The clip at this position of an endless order, in which each epoch has every clip once."""
    epoch, index = divmod(position, size)
    half = max(1, ((size - 1).bit_length() + 1) // 2)
    mask = (1 << half) - 1
    # A Feistel network permutes the numbers below 4**half; repeat it until one is in range.
    while True:
        left, right = index >> half, index & mask
        for turn in range(4):
            digest = hashlib.blake2b(f"{seed} {epoch} {turn} {right}".encode(), digest_size=8)
            left, right = right, left ^ (int.from_bytes(digest.digest()) & mask)
        index = (left << half) | right
        if index < size:
            return index
