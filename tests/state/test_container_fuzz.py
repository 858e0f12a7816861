"""Seeded damage to both containers, with the checksums made good so that it gets past them."""

import io
import random
import struct
import tracemalloc

import pytest
from crc32c import crc32c

from streamfit.errors import StreamfitError
from streamfit.state import checkpoint
from streamfit.state.records import MANIFEST, PAGE
from tests.support.state_log import compacted, restore, value_of, with_manifest, written_plainly

ROUNDS = 400
NOISE = random.Random(0).randbytes(4 * PAGE)
PARTS = [("head", b"{}"), ('model/"é"', NOISE[:3500]), ("model/null", NOISE), ("join/0", b"")]
EXTREMES = [0, 1, 2, 3, 255, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63, 2**64 - 1]
SUFFIXES = [b"", b"#", b"#00", b"#01", b"#-1", b"#\xc2\xb2", *(b"#%d" % n for n in EXTREMES)]
SUFFIXES += [b"#999999999", b"#" + b"9" * 5000]


def spoiled(chance, data):
    at = chance.randrange(len(data) + 1)
    noise = chance.randbytes(chance.choice([1, 8, PAGE]))
    return chance.choice([data[:at], data[:at] + noise + data[at:], noise[:1] + data[1:], b""])


def outcomes(attempt):
    """What each round gave, or None for a refusal. No round may take much memory."""
    restore(written_plainly(PARTS, 2, PAGE))  # Loading the kernels does.
    tracemalloc.start()
    try:
        for seed in range(ROUNDS):
            try:
                yield attempt(random.Random(seed))
            except StreamfitError as error:
                assert isinstance(error, checkpoint.DamagedError) or "upgrade" in str(error), seed
                yield None
            assert tracemalloc.get_traced_memory()[1] < 5_000_000, seed
    finally:
        tracemalloc.stop()


def assert_both_kinds(results):
    refused = [result is None for result in results]
    assert ROUNDS / 20 < sum(refused) < ROUNDS * 19 / 20


@pytest.mark.parametrize("version", [1, 2])
def test_a_spoiled_file_is_refused_or_gives_whole_parts(version):
    def attempt(chance):
        frames = [[name.encode(), data] for name, data in PARTS]
        victim, side = chance.choice(frames), chance.randrange(2)
        victim[side] = spoiled(chance, victim[side])
        stated = version if chance.random() < 0.9 else chance.choice(EXTREMES) % 2**32
        file = checkpoint.SIGNATURE + struct.pack("<I", stated)
        for name, data in frames:
            lengths = [len(name), len(data)]
            if chance.random() < 0.1:
                lengths[side] = chance.choice(EXTREMES) % 2 ** (32 << side)
            file += struct.pack("<IQI", *lengths, crc32c(name + data)) + name + data
        file += bytes(16) if chance.random() < 0.9 else spoiled(chance, bytes(16))
        parts = list(checkpoint.decode(io.BufferedReader(io.BytesIO(file)).read, len(file)))
        assert [[name.encode(), data] for name, data in parts] == frames
        return parts

    assert_both_kinds(outcomes(attempt))


@pytest.mark.parametrize("version", [1, 2])
def test_a_spoiled_topic_is_refused_or_gives_whole_parts(version):
    def attempt(chance):
        log = written_plainly(PARTS, version, PAGE)[:-1]
        for _ in range(chance.randint(1, 3)):
            key, value = log[chance.randrange(10)]
            data, stated = value[8 + 4 * version :], version
            name, _, number = key.rpartition(b"#")
            match chance.randrange(6):
                case 0:
                    key = name + chance.choice(SUFFIXES)
                case 1:
                    key = spoiled(chance, name) + b"#" + number
                case 2:
                    stated = chance.choice(EXTREMES) % 2**32
                case 3:
                    data = None
                case _:
                    data = spoiled(chance, data)
            log.append((key, None if data is None else value_of(stated, key, data)))
        parts = restore(with_manifest(log, version), step=chance.choice([2, 100]))
        pages = {k: v[8 + 4 * v[4] :] for k, v in compacted(log).items() if k != MANIFEST}
        for name, data in parts:
            keys = [b"%b#%d" % (name.encode(), number) for number in range(len(pages))]
            count = next((i for i, key in enumerate(keys) if key not in pages), len(keys))
            assert data == b"".join(pages.pop(key) for key in keys[:count])
        assert not pages
        return parts

    assert_both_kinds(outcomes(attempt))
