"""Rough forms of vectors and term counts, good enough to choose what to look at exactly."""

from functools import lru_cache
from hashlib import shake_128

import numkong
import numpy as np

from threadkeep.db.vectors import BITS
from threadkeep.search.blocks import Array, Block
from threadkeep.search.heads import Head


@lru_cache(maxsize=2)
def _planes(dimensions: int) -> Array:
    """Random directions. They come from a hash, so every version of numpy makes the same ones."""
    noise = shake_128(b"threadkeep sketches").digest(dimensions * BITS)
    return np.frombuffer(noise, np.uint8).reshape(dimensions, BITS).astype(np.float32) - 127.5


def sketch(values: Array, scales: Array, centre: bytes) -> Array:
    """For each vector, which side of each plane it is on. Near vectors differ in few bits."""
    centred = values * scales[:, None] - np.frombuffer(centre, "<f4")
    return np.packbits(centred @ _planes(values.shape[1]) > 0, axis=1)


def differences(one: Array, many: Array) -> Array:
    found = numkong.cdist(one, many, metric="hamming", dtype="uint1", out_dtype="float32")
    row: Array = np.asarray(found)[0]
    return row


def strengths(head: Head, block: Block, owners: Array, counts: Array) -> Array:
    """How strongly an item holds a term, from 1 to 255: more if often, less if it is long."""
    relative = block.column("length")[owners] * np.float32(head.size / max(head.length, 1))
    found: Array = (1 + 254 * (counts / (counts + np.float32(0.6) + 0.6 * relative))).astype("u1")
    return found


def rarity(head: Head, frequencies: Array) -> Array:
    found: Array = np.log1p(head.size / (frequencies + 0.5)).astype(np.float32)
    return found
