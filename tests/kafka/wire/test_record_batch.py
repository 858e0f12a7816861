import os
import random
import struct
import subprocess
import sys

import crc32c
import pytest
from kafka.record import MemoryRecordsBuilder

from streamfit.errors import StreamfitError
from streamfit.kafka.wire import record_batch
from streamfit.kafka.wire.record_batch import RecordBatches
from streamfit.kafka.wire.records import OFFSET, VALUE
from tests.support.kafka_fuzz import batch_of, unpacked
from tests.support.shared import ROOT

CODECS = range(5)


def values(data, offset=0, **more):
    return [
        (row[OFFSET], records.data[row[VALUE] : row[VALUE] + row[VALUE + 1]].tobytes())
        for records in unpacked(RecordBatches(data, "partition 0 of t", offset, **more))
        for row in records.table.tolist()
    ]


def resealed(batch):
    return batch[:17] + struct.pack(">I", crc32c.crc32c(batch[21:])) + batch[21:]


@pytest.mark.parametrize("codec", CODECS)
def test_a_batch_that_the_broker_cut_short_is_left_for_the_next_fetch(codec):
    first, second = batch_of(0, [b"a" * 99] * 2, codec), batch_of(2, [b"b" * 99], codec)
    for cut in range(len(second)):
        assert values(first + second[:cut]) == [(0, b"a" * 99), (1, b"a" * 99)]
        assert RecordBatches(first + second[:cut], "", 0).next_offset == 2


def test_plain_batches_among_compressed_ones_are_unpacked_with_them():
    sent = [b"%d" % i * 99 for i in range(6)]
    data = b"".join(batch_of(i, [value], 3 * (i % 2)) for i, value in enumerate(sent))
    assert values(data) == list(enumerate(sent))
    assert len(list(unpacked(RecordBatches(data, "", 0)))) == 1


def test_snappy_blocks_of_every_size_join():
    sent = [random.Random(size).randbytes(size // 2) * 2 + bytes(60) for size in (2, 200, 70_000)]
    data = b"".join(batch_of(i, [value], 2) for i, value in enumerate(sent))
    assert values(data) == list(enumerate(sent))


def test_a_flipped_bit_fails_the_checksum():
    batch = bytearray(batch_of(7, [b"value"]))
    batch[-2] ^= 1
    with pytest.raises(StreamfitError, match="partition 0 of t fails its checksum at offset 7"):
        values(bytes(batch))
    assert values(bytes(batch), check_crcs=False) == [(7, b"valud")]


def test_an_old_message_format_is_refused():
    builder = MemoryRecordsBuilder(1, 0, 1000)
    builder.append(0, None, bytes(100))
    builder.close()
    with pytest.raises(StreamfitError, match=r"before Kafka 0\.11"):
        values(bytes(builder.buffer()))


@pytest.mark.parametrize("codec", CODECS[1:])
def test_a_batch_past_the_size_limit_becomes_one_bad_message_between_good_ones(codec):
    bomb = batch_of(1, [bytes(record_batch.MAX_BATCH_BYTES), b"x"], codec)
    found = values(batch_of(0, [b"a" * 99], codec) + bomb + batch_of(3, [b"b" * 99], codec))
    assert [offset for offset, _ in found] == [0, 2, 3]
    assert (found[0][1], found[2][1]) == (b"a" * 99, b"b" * 99)
    assert found[1][1].startswith(b"offsets 1 to 2 are a record batch")
    assert found[1][1].endswith(bomb)


@pytest.mark.parametrize("count", [-1, 1, 3, 2**31 - 1])
@pytest.mark.parametrize("codec", [0, 4])
def test_a_wrong_record_count_spoils_only_its_own_batch(count, codec):
    good = batch_of(0, [b"a" * 99] * 2, codec)
    bad = resealed(good[:57] + struct.pack(">i", count) + good[61:])
    found = values(bad + batch_of(2, [b"b" * 99], codec))
    assert [value[:7] for _, value in found] == [b"offsets", b"bbbbbbb"]


@pytest.mark.long
def test_mutated_batches_never_cause_a_read_out_of_bounds():
    checked = {"STREAMFIT_CHECK_BOUNDS": "1"}
    command = [sys.executable, "-m", "tests.support.kafka_fuzz", "10000"]
    subprocess.run(command, cwd=ROOT, env=os.environ | checked, check=True)
