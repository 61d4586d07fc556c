import threading
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import t2t
from t2t.data.batches import BatchSampler, DataLoader, buckets_for_sample, prefetch
from t2t.data.sides import Ragged
from t2t.data.splits import gather
from t2t.data.store import prepare

both_ways = pytest.mark.parametrize("packed", [False, True], ids=["buckets", "packed"])


def numbered(lengths):
    """A corpus in which every token of pair i is i."""
    return [Ragged.of([[i] * n for i, n in enumerate(side)]) for side in np.transpose(lengths)]


def natural_lengths(count):
    random = np.random.default_rng(0)
    source = random.gamma(3, 8, count)
    return np.clip([source, source * random.lognormal(0, 0.15, count)], 2, 120).astype(np.int32)


def sentences_in(side):
    rows = zip(*(array.reshape(-1, array.shape[-1]) for array in side), strict=True)
    for values, positions, segments in rows:
        for segment in range(1, segments.max() + 1):
            assert positions[segments == segment].tolist() == list(
                range((segments == segment).sum())
            )
            yield values[segments == segment].tolist()


@both_ways
@given(
    lengths=st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=80),
    batch_tokens=st.integers(1, 300),
    device_count=st.sampled_from([1, 3, 8]),
    at_once=st.integers(1, 200),
    epoch=st.integers(0, 5),
    multiple=st.sampled_from([1, 8]),
)
def test_each_epoch_holds_every_pair_once(
    packed, lengths, batch_tokens, device_count, at_once, epoch, multiple
):
    source, target = numbered(lengths)
    plan = BatchSampler(source.lengths(), target.lengths(), batch_tokens, packed, seed=0)
    batches, seen = DataLoader(source, target, plan, device_count, at_once, True, multiple), []
    for index in range(plan.updates_per_epoch):
        batch = batches[epoch * plan.updates_per_epoch + index]
        _, rows, width = batch.source.values.shape
        assert rows % device_count == 0
        assert rows // device_count * width <= max(at_once, width)
        assert width % (2 if width < 32 else 8) == 0
        assert rows // device_count * width % multiple == 0 or at_once < 4 * width
        assert batch.target.segments.any()
        seen += zip(sentences_in(batch.source), sentences_in(batch.target), strict=True)
    assert sorted(seen) == [([i] * s, [i] * t) for i, (s, t) in enumerate(lengths)]


@both_ways
@pytest.mark.parametrize("batch_tokens", [150, 2000, 17_000])
def test_updates_average_batch_tokens_within_2_percent(packed, batch_tokens):
    source, target = natural_lengths(20_000)
    plan = BatchSampler(source, target, batch_tokens, packed, seed=0)
    updates = [plan[number].rows.values for number in range(plan.updates_per_epoch)]
    tokens = [(source[pairs].sum() + target[pairs].sum()) / 2 for pairs in updates]
    assert np.mean(tokens) == pytest.approx(batch_tokens, rel=0.02)


@both_ways
def test_each_epoch_and_seed_has_new_company_and_any_update_can_be_had_at_once(packed):
    lengths = natural_lengths(20_000)
    plan, again, other = (BatchSampler(*lengths, 2000, packed, seed) for seed in (0, 0, 1))
    count = plan.updates_per_epoch

    def neighbours(plan, numbers):
        return {pair for number in numbers for pair in pairwise(plan[number].rows.values.tolist())}

    first = neighbours(plan, range(count))
    assert len(first & neighbours(plan, range(count, 2 * count))) < 0.1 * len(first)
    assert len(first & neighbours(other, range(count))) < 0.1 * len(first)
    assert neighbours(again, [count + 7]) == neighbours(plan, [count + 7])


def test_buckets_are_interleaved():
    plan = BatchSampler(*natural_lengths(20_000), 2000, packed=False, seed=0)
    widths = [plan[number].shape.width for number in range(plan.updates_per_epoch)]
    assert len(set(widths)) == 10
    assert np.mean(np.diff(widths) != 0) > 0.8
    assert abs(np.corrcoef(widths, range(len(widths)))[0, 1]) < 0.2


@pytest.mark.parametrize("batch_tokens", [1000, 4000])
def test_buckets_from_a_sample_hold_the_whole_corpus_in_updates_of_the_right_size(batch_tokens):
    source, target = natural_lengths(200_000)
    source[1] = 128  # The sample misses the longest pair.
    buckets = buckets_for_sample(source[::10], target[::10], 0.1, batch_tokens, max_length=128)
    plan = BatchSampler(source, target, batch_tokens, False, 0, buckets)
    assert plan.shapes == buckets and len(buckets) == 10
    assert plan.tokens_per_update == pytest.approx(batch_tokens, rel=0.02)
    updates = [plan[number] for number in range(plan.updates_per_epoch)]
    for rows, shape in updates:
        assert len(rows) <= shape.rows and source[rows.values].max() <= shape.width
    assert np.array_equal(np.sort(np.hstack([u.rows.values for u in updates])), range(200_000))
    exact = BatchSampler(source, target, batch_tokens, False, 0)
    cells = [np.dot(np.prod(each.shapes, axis=1), each.counts) for each in (plan, exact)]
    assert cells[0] < 1.02 * cells[1]


def test_a_sample_gives_no_buckets_for_few_updates_or_far_shorter_pairs_than_allowed():
    sample = natural_lengths(20_000)
    assert buckets_for_sample(*sample, 0.1, batch_tokens=25_000, max_length=128) == []
    assert buckets_for_sample(*sample, 0.1, batch_tokens=1000, max_length=1024) == []


def test_the_next_batch_is_made_while_this_one_is_in_use():
    made = [threading.Event() for _ in range(5)]
    stream = prefetch(lambda number: made[number].set() or number, range(5))
    assert next(stream) == 0
    assert made[1].wait(timeout=60)
    assert list(stream) == [1, 2, 3, 4]


@pytest.mark.slow
def test_real_tokens_fill_80_percent_of_wmt_batches_in_ten_shapes_and_95_if_packed(real_data):
    names = [f"europarl/part{number}" for number in range(1, 6)] + ["commoncrawl/train.10k"]
    names += [f"newstest/newstest{year}.en-de" for year in range(2008, 2013)]
    corpus = ", ".join(str(real_data / name) for name in names)
    config = t2t.load_config("base", f"data.train=[{corpus}]", "data.valid=", "data.test=")
    data = prepare(config.data, gather(config.data))
    plan = BatchSampler(data.source.lengths(), data.target.lengths(), 25_000, packed=False, seed=0)
    for device_count in 1, 8:
        batches = DataLoader(data.source, data.target, plan, device_count, 4608)
        epoch = [batches[number] for number in range(plan.updates_per_epoch)]
        real = sum((side.segments > 0).sum() for batch in epoch for side in batch)
        fill = real / sum(side.segments.size for batch in epoch for side in batch)
        print(device_count, len(data.source), fill, real / 2 / len(epoch), plan.shapes)
        assert fill >= 0.8
        assert batches.fill == pytest.approx(fill)
        assert len({batch.source.values.shape for batch in epoch}) <= 10
        assert real / 2 / len(epoch) == pytest.approx(25_000, rel=0.02)
    plan = BatchSampler(data.source.lengths(), data.target.lengths(), 25_000, packed=True, seed=0)
    assert DataLoader(data.source, data.target, plan, 1, 32_768).fill >= 0.95


@both_ways
@given(
    places=st.sets(st.integers(0, 3), min_size=1),
    at_once=st.integers(1, 300),
    number=st.integers(0, 30),
)
def test_a_host_builds_its_own_devices_rows_and_reads_no_others(packed, places, at_once, number):
    source, target = numbered(natural_lengths(60).T)
    plan = BatchSampler(source.lengths(), target.lengths(), 500, packed, seed=0)
    whole = DataLoader(source, target, plan, 4, at_once)[number]
    read = []
    watched = SimpleNamespace(take=lambda pairs: read.extend(pairs) or source.take(pairs))
    own = DataLoader(watched, target, plan, 4, at_once).share(number, sorted(places))
    for part, array in zip([*own.source, *own.target], [*whole.source, *whole.target], strict=True):
        by_device = np.split(array, 4, axis=1)
        np.testing.assert_array_equal(part, np.hstack([by_device[i] for i in sorted(places)]))
    assert set(read) == set(own.source.values[own.source.segments > 0])
