"""Times the index of near-duplicates on two sets of random hashes, in which near pairs are planted."""

import time

import numpy as np

from sonofit.media.hash_index import near_pairs
from sonofit.media.likeness import MOST_DIFFERING_BITS

PLANTED, BITS = 1000, 256

if __name__ == "__main__":
    random = np.random.default_rng(0)
    for count in (10_000, 100_000, 1_000_000):
        first, second = random.integers(0, 256, (2, count // 2, BITS // 8), dtype=np.uint8)
        flips = random.permuted(np.tile(np.arange(BITS) < MOST_DIFFERING_BITS, (PLANTED, 1)), axis=1)
        second[:PLANTED] = first[:PLANTED] ^ np.packbits(flips, axis=1)
        began = time.process_time()
        pairs = list(near_pairs(first, second, 0b01010101, MOST_DIFFERING_BITS, one_each=False))
        seconds, found = time.process_time() - began, sum(ours == theirs for ours, theirs in pairs)
        print(
            f"{count:,} hashes: {seconds:.1f} s; {found} of {PLANTED} pairs at the limit, {len(pairs) - found} others."
        )
