"""Sketches: vectors reduced to bits, which are quick to compare and say roughly what is near.

A bit says on which side of a plane through the collection's centre a vector lies. The share of
bits in which two sketches differ estimates the angle between their vectors.
"""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import shake_128
from typing import Any

import numkong
import numpy as np

from threadkeep.search.scan import Array

# Unit vectors are never further apart, so an item with no vector comes last.
NO_RADIUS = 2
# Below this, signs alone give too few directions.
_FEW_DIMENSIONS = 32


@lru_cache(maxsize=4)
def _planes(dimensions: int, bits: int) -> tuple[Array, Any]:
    """Random directions in int8, plain and packed. They are part of the stored format.

    They come from a hash, so every version of numpy makes the same ones. As rows of a Hadamard
    matrix, shuffled and with random signs, they are spread evenly: each bit then repeats less of
    what the others say.
    """
    noise, size = shake_128(b"threadkeep sketches"), 1 << (max(dimensions, bits) - 1).bit_length()
    if dimensions < _FEW_DIMENSIONS:
        planes = np.frombuffer(noise.digest(bits * dimensions), np.int8).reshape(bits, dimensions)
    else:
        rows, columns, signs = np.frombuffer(noise.digest(12 * size), "<u4").reshape(3, size)
        shared = rows.argsort(stable=True)[:bits, None] & columns.argsort(stable=True)[:dimensions]
        planes = np.where((np.bitwise_count(shared) ^ signs[:dimensions]) & 1, 1, -1).astype("i1")
    return planes, numkong.dots_pack(planes)


def centre_of(values: Array, scales: Array) -> Array:
    """The mean of some int8 vectors. What they all share would waste bits."""
    centre: Array = (values * scales[:, None]).mean(axis=0).astype("<f4")
    return centre


class Sketcher:
    """Sketches the vectors of one collection."""

    def __init__(self, centre: Array, bits: int) -> None:
        self._centre, self._bits = centre, bits
        planes, self._planes = _planes(len(centre), bits)
        self._offsets = np.einsum("ij,j->i", planes, centre)

    def sketch(self, values: Array, scales: Array) -> Array:
        """A row of packed bits for each int8 vector."""
        sides = np.asarray(numkong.dots_packed(np.ascontiguousarray(values), self._planes))
        return np.packbits(sides.astype(np.float32) * scales[:, None] > self._offsets, axis=1)

    def radii(self, values: Array, scales: Array) -> Array:
        """How far each vector is from the centre."""
        squares = 1 - 2 * (values @ self._centre) * scales + self._centre @ self._centre
        return np.where(scales == 0, NO_RADIUS, np.sqrt(np.maximum(squares, 0))).astype("<f2")

    def cosines(self, agreements: Array, radius: float, radii: Array) -> Array:
        """Estimates from `agreements` and the radii of both sides, by the law of cosines."""
        radii, at_centre = radii.astype(np.float32), -np.cos(agreements * (np.pi / self._bits))
        estimates: Array = 1 - (radius**2 + radii**2) / 2 + radius * radii * at_centre
        return estimates


class Sketches:
    """Some sketches, laid out for comparing."""

    def __init__(self, rows: Array) -> None:
        self.nbytes, self.packed = rows.nbytes, numkong.hammings_pack(rows)


def agreements_of(parts: Sequence[Sketches], sketch: Array) -> Array:
    """How many bits each of theirs has in common with one row of `Sketcher.sketch`."""
    # They agree with it wherever they differ from its opposite.
    opposite = ~sketch
    found = [np.asarray(numkong.hammings_packed(opposite, part.packed)) for part in parts]
    agreements: Array = np.concatenate(found, axis=1, dtype=np.int16, casting="unsafe")[0]
    return agreements
