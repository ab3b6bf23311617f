"""Bundles of cards are picked to make up a count."""

import random
from itertools import compress, product

from accelyard.model.loans.choice import exactly, totals


def test_the_earliest_bundles_that_add_up_are_picked():
    rng = random.Random(19)
    for _ in range(200):
        sizes, count = rng.choices((1, 2, 3, 8), k=rng.randrange(7)), rng.randint(1, 20)
        ways = [[*compress(range(len(sizes)), way)] for way in product((1, 0), repeat=len(sizes))]
        sums = [sum(sizes[index] for index in way) for way in ways]
        best = ways[sums.index(count)] if count in sums else None
        assert exactly(count, list(enumerate(sizes))) == best
        assert totals(sizes) == sorted({*sums} - {0})
