"""The work that is timed. Importing this module loads numpy, so only workers do.

Each kernel is one call into compiled library code: no BLAS and no interpreter loop, whose speeds
differ severalfold between installations. The compute kernels and their inputs are, to the byte, those
whose times are on record for other CPUs. Changing any of them needs a new METHOD in score.py.
"""

from __future__ import annotations

import bz2
import ctypes
import hashlib
import lzma
import mmap
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator

from corebench.measure.score import BUFFER_BYTES

Array = Any

INPUTS = 8  # taken in turn, so that a large branch predictor cannot learn one by heart
LINE_WORDS = 8  # of 8 bytes, in a cache line
TOLERANCE = 1e-12  # maths libraries differ in the last few bits
MAX_SIGMAS = 8  # by which the mean of random draws may miss; by chance, once in 10^15
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


class Kernel:
    """A function with its inputs. An answer is proved right once, and must then come out the same."""

    def __init__(
        self, function: Callable[[Any], Any], inputs: Iterator[Any], proof: Callable[[Any, Any], object]
    ) -> None:
        """`inputs` never ends, and repeats itself after every INPUTS."""
        self.function, self._proof = function, proof
        self._turns = zip(cycle(range(INPUTS)), inputs)
        self._checksums: dict[int, int] = {}

    def next_input(self) -> Any:
        self._number, self._input = next(self._turns)
        return self._input

    def is_right(self, answer: Any) -> bool:
        """For the latest input."""
        data: Array = np.fromiter(answer, float) if isinstance(answer, list) else answer
        checksum = zlib.crc32(data)
        if self._number not in self._checksums:
            with suppress(OSError, ValueError, IndexError, lzma.LZMAError):  # a wrong answer may not decode
                if self._proof(self._input, answer):
                    self._checksums[self._number] = checksum
        return checksum == self._checksums.get(self._number)


def build() -> dict[str, Kernel]:
    # Keep freed memory, or each call would fault its pages in anew and time the operating system.
    for setting in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(setting, BUFFER_BYTES)
    return {**_compression(), **_sorting(), **_searching(), **_maths(), **_random_numbers(), **_memory()}


def software() -> str:
    return f"Python {sys.version_info.major}.{sys.version_info.minor}, numpy {np.__version__}"


def _compression() -> dict[str, Kernel]:
    texts = list(_texts(16000))
    packed = {bz2.compress(text, 1): text for text in texts}
    raw: Any = {
        "format": lzma.FORMAT_RAW,
        "filters": [{"id": lzma.FILTER_LZMA1, "preset": 6, "dict_size": 1 << 16}],
    }
    return {
        "bz2_compress": Kernel(
            lambda text: bz2.compress(text, 1),
            cycle(text[:3000] for text in texts),
            lambda text, answer: bz2.decompress(answer) == text,
        ),
        "bz2_decompress": Kernel(bz2.decompress, cycle(packed), lambda data, answer: answer == packed[data]),
        "lzma_compress": Kernel(
            partial(lzma.compress, **raw),
            cycle(text[:2000] for text in texts),
            lambda text, answer: lzma.decompress(answer, **raw) == text,
        ),
    }


def _sorting() -> dict[str, Kernel]:
    def is_sorted(numbers: Array, answer: Array) -> object:
        return np.array_equal(answer, np.sort(numbers))  # by another algorithm than the stable one

    arrays = _each_seed(partial(_uniform, 4096))
    return {
        "sort_floats": Kernel(sorted, cycle([array[:2500].tolist() for array in arrays]), is_sorted),
        "np_merge_sort": Kernel(partial(np.sort, kind="stable"), cycle(arrays), is_sorted),
        "np_argsort": Kernel(
            partial(np.argsort, kind="stable"), cycle(arrays), lambda x, order: is_sorted(x, x[order])
        ),
    }


def _searching() -> dict[str, Kernel]:
    grid = np.sort(_uniform(1 << 15, 50))
    fenced = np.concatenate([[-np.inf], grid, [np.inf]])
    keys = _each_seed(partial(_uniform, 3000))
    return {
        "np_searchsorted": Kernel(
            grid.searchsorted, cycle(keys), lambda x, at: ((fenced[at] < x) & (x <= fenced[at + 1])).all()
        ),
        "np_interp": Kernel(
            lambda x: np.interp(x, grid, grid),
            cycle(keys),
            lambda x, answer: _close(answer, x.clip(grid[0], grid[-1])),
        ),
        "np_mask": Kernel(
            grid.__getitem__,
            cycle(_each_seed(lambda seed: _uniform(1 << 15, seed) < 0.5)),
            lambda mask, answer: np.array_equal(answer, grid[np.flatnonzero(mask)]),
        ),
    }


def _maths() -> dict[str, Kernel]:
    arrays = _each_seed(partial(_uniform, 6000))
    return {
        "np_complex_exp": Kernel(
            np.exp,
            cycle([array[:5000] * (1 + 9j) for array in arrays]),
            lambda z, answer: _close(answer, np.exp(z.real) * (np.cos(z.imag) + 1j * np.sin(z.imag))),
        ),
        "np_complex_log": Kernel(
            np.log,
            cycle(_each_seed(lambda seed: arrays[seed][:3000] + 1j * _uniform(3000, seed + 9))),
            lambda z, answer: _close(np.exp(answer), z),
        ),
        "np_logaddexp": Kernel(
            lambda x: np.logaddexp(x, x[::-1]),
            cycle(arrays),
            lambda x, answer: _close(np.exp(answer), np.exp(x) + np.exp(x)[::-1]),
        ),
    }


def _random_numbers() -> dict[str, Kernel]:
    """numpy may change what a seed gives, so the draws are held against their distribution."""

    def rewound() -> Iterator[Generator]:
        while True:
            yield from [Generator(PCG64(1))] * INPUTS

    def has_moments(mean: float, variance: float, _: object, draws: Array) -> object:
        centred = abs(draws.mean() - mean) < MAX_SIGMAS * (variance / len(draws)) ** 0.5
        return centred and 0.75 < draws.var() / variance < 1.25

    return {
        "np_binomial": Kernel(
            lambda rng: rng.binomial(200, 0.3, 4000), rewound(), partial(has_moments, 60, 42)
        ),
        "np_poisson": Kernel(lambda rng: rng.poisson(30, 5000), rewound(), partial(has_moments, 30, 30)),
        "np_permutation": Kernel(
            lambda rng: rng.permutation(16000),
            rewound(),
            lambda _, answer: np.array_equal(np.bincount(answer.clip(0, 16000)), np.ones(16000)),
        ),
    }


def _memory() -> dict[str, Kernel]:
    """Two ways to read one buffer, in which each word holds its own index."""
    # Not numpy's own allocation, for which some builds ask for huge pages and others do not.
    memory = mmap.mmap(-1, BUFFER_BYTES, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # a kernel without huge pages refuses the advice
        memory.madvise(mmap.MADV_NOHUGEPAGE)  # their supply varies, and making them stalls jobs
    words = np.frombuffer(memory, np.int64)
    for start in range(0, len(words), 1 << 15):  # in pieces, between which the worker can give way
        words[start : start + (1 << 15)] = np.arange(start, start + (1 << 15))
    windows = words.reshape(INPUTS, -1)[:, ::LINE_WORDS]
    return {
        # By indexing: `take` copies words three times faster in some numpy releases than in others.
        "random_reads": Kernel(
            words.__getitem__, cycle(_each_seed(partial(_scatter, 30000, len(words)))), np.array_equal
        ),
        "stream": Kernel(
            partial(np.add.reduce, keepdims=True),
            cycle(windows),
            lambda window, answer: answer == len(window) * (window[0] + window[-1]) // 2,
        ),
    }


def _each_seed(make: Callable[[int], Array]) -> list[Array]:
    return [make(seed) for seed in range(INPUTS)]


def _scatter(length: int, below: int, seed: int) -> Array:
    """Patternless integers that, unlike a generator's, are the same in every numpy release."""
    raw = hashlib.shake_128(str(seed).encode()).digest(8 * length)
    return (np.frombuffer(raw, "<u8") % np.uint64(below)).astype(np.int64)


def _uniform(length: int, seed: int) -> Array:
    return (_scatter(length, 1 << 40, seed) + 1) / (1 << 40)


def _texts(size: int) -> Iterable[bytes]:
    """Made-up prose, in which a few of 2,000 words are common and most are rare."""
    letters = (_scatter(9 * 2000, 16, 99) + ord("a")).astype(np.uint8).tobytes()
    vocabulary = np.array([letters[9 * n : 9 * n + 2 + n % 8] for n in range(2000)], object)
    for chance in _each_seed(partial(_uniform, size // 5)):
        yield b" ".join(vocabulary[(2000 * chance * chance * chance).astype(int) - 1])[:size]


def _close(answer: Array, expected: Array) -> object:
    return (abs(answer - expected) < TOLERANCE).all()
