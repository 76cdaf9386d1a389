"""Sequences of any lengths and missing values, packed into chunks of a few fixed shapes.

Sequences with the same missing values are the columns of a tile. Tiles of one width are
concatenated into a stream, which is split into chunks. A chunk's shape depends only on its width,
and its loop stops at ``count``, so data of another length need no compilation and padding is cheap.
"""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import DTypeLike

from .._typing import BoolArray, FloatArray, IndexArray
from ..data.sequences import Sequences

type ChunkLengths = dict[int, int]  # a chunk's number of steps, by its width

CHUNK_LENGTHS: ChunkLengths = {1: 4096, 16: 512, 128: 128}

# The cost model that selects a width, in units of one step of one column.
COVARIANCE_STEP_COST = 60
STEP_OVERHEAD = 6
TRANSIENT_STEPS = 200  # until the gain typically reaches its steady state


class StepData(NamedTuple):
    y: Float[np.ndarray, "steps q width"]  # zero where missing
    u: Float[np.ndarray, "steps p+1 width"]  # the last row is one, and zero in padding
    observed: Float[np.ndarray, "steps q"]
    is_first: Bool[np.ndarray, " steps"]  # a tile starts here
    # The next index in the chunk at which the tile, its mask or its number of sequences changes.
    next_change: Int[np.ndarray, " steps"]


class Chunk(NamedTuple):
    steps: StepData
    count: np.int32  # type: ignore[assignment]  # of the steps that are not padding


class Stream(NamedTuple):
    chunks: list[Chunk]
    rows: Int[np.ndarray, "steps width"]  # each entry's row in the data, or -1 for padding

    @property
    def width(self) -> int:
        return self.rows.shape[1]


def _group_sequences(data: Sequences, same_length: bool) -> list[IndexArray]:
    """Group sequences that can share covariances, longest first within each group."""
    lengths = data.y.lengths
    starts = data.y.starts
    if len(lengths) == 1:
        return [np.arange(1)]
    is_missing = np.isnan(data.y.values)
    has_gaps = np.logical_or.reduceat(is_missing.ravel(), starts * is_missing.shape[1])
    order = np.argsort(-lengths, kind="stable")
    if not same_length and not has_gaps.any():
        return [order]
    groups = defaultdict(list)
    for i in order.tolist():
        mask = is_missing[starts[i] : starts[i] + lengths[i]].tobytes() if has_gaps[i] else None
        groups[mask, lengths[i] if same_length else None].append(i)
    return [np.array(group) for group in groups.values()]


def _select_width(lengths: IndexArray, chunk_lengths: ChunkLengths) -> int:
    if len(lengths) == 1:
        return 1

    def estimate_cost(width: int) -> int:
        tile_lengths = lengths[::width]
        covariance_cost = COVARIANCE_STEP_COST * np.minimum(tile_lengths, TRANSIENT_STEPS).sum()
        return int(covariance_cost + (width + STEP_OVERHEAD) * tile_lengths.sum())

    return min(chunk_lengths, key=estimate_cost)


def _build_tile(starts: IndexArray, lengths: IndexArray, width: int) -> IndexArray:
    step = np.arange(lengths[0])[:, None]
    rows = np.full((lengths[0], width), -1)
    rows[:, : len(starts)] = np.where(step < lengths, starts + step, -1)
    return rows


def _build_stream(
    y: FloatArray, u: FloatArray, is_observed: BoolArray, tiles: list[IndexArray], length: int
) -> Stream:
    rows = np.concatenate(tiles)
    is_first = np.zeros(len(rows), dtype=bool)
    is_first[[0, *itertools.accumulate(map(len, tiles[:-1]))]] = True
    mask = is_observed.take(rows[:, 0], axis=0)
    is_change = is_first.copy()
    is_change[1 + np.flatnonzero(mask[1:] != mask[:-1]) // mask.shape[1]] = True
    padding_counts = (rows < 0).sum(1)
    is_change[1:] |= padding_counts[1:] != padding_counts[:-1]
    is_change[::length] = True
    bounds = np.concatenate([is_change.nonzero()[0], [len(rows)]])
    spans = bounds[1:] - bounds[:-1]

    def pad_to_chunks(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        padded = np.zeros((len(array) + -len(array) % length, *array.shape[1:]), dtype)
        padded[: len(array)] = array
        return padded

    steps = StepData(
        y=pad_to_chunks(y.take(rows, axis=0).swapaxes(1, 2), float),
        u=pad_to_chunks(u.take(rows, axis=0).swapaxes(1, 2), float),
        observed=pad_to_chunks(mask, float),
        is_first=pad_to_chunks(is_first, bool),
        next_change=pad_to_chunks((bounds[:-1] % length + spans).repeat(spans), np.int32),
    )
    chunks = [
        Chunk(
            StepData(*(array[start : start + length] for array in steps)),
            np.int32(min(length, len(rows) - start)),
        )
        for start in range(0, len(rows), length)
    ]
    return Stream(chunks, rows)


def pack_sequences(
    data: Sequences, *, same_length: bool = False, chunk_lengths: ChunkLengths = CHUNK_LENGTHS
) -> list[Stream]:
    """The smoother needs ``same_length`` in a tile, since its covariances depend on the length."""
    lengths = data.y.lengths
    starts = data.y.starts
    tiles = defaultdict(list)
    for group in _group_sequences(data, same_length):
        width = _select_width(lengths[group], chunk_lengths)
        for start in range(0, len(group), width):
            members = group[start : start + width]
            tiles[width].append(_build_tile(starts[members], lengths[members], width))

    # Padding has the row index -1, so it reads an appended row of zeros.
    row_count, output_count = data.y.values.shape
    is_observed = ~np.isnan(data.y.values)
    y = np.zeros((row_count + 1, output_count))
    np.copyto(y[:-1], data.y.values, where=is_observed)
    u = np.zeros((row_count + 1, data.u.values.shape[1] + 1))
    u[:-1, :-1] = data.u.values
    u[:-1, -1] = 1.0
    return [_build_stream(y, u, is_observed, tiles[width], chunk_lengths[width]) for width in tiles]
