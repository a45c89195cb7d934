"""The operators whose results have lengths that follow from values, against NumPy."""

import numpy as np
import pytest
import tensord

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "bool"])
@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (3, 1, 5), (5, 40001)])
def test_nonzero(local, dtype, shape):
    for share in (0, 0.01, 0.6, 1):
        x = np.asarray(RANDOM.random(shape) < share).astype(dtype)
        np.testing.assert_array_equal(local.nonzero(x), np.argwhere(x), strict=True)


def test_a_negative_zero_is_zero_and_nan_is_not(local):
    assert local.nonzero(np.float32([-0.0, np.nan, 1e-45])).tolist() == [[1], [2]]


@pytest.mark.parametrize(
    "shape, axes",
    [((50000,), 1), ((9, 7, 3), 2), ((9, 70000), 1), ((5, 1100001), 1), ((0,), 1)],
)
def test_masked_select(local, shape, axes):
    x, mask = RANDOM.integers(0, 999, shape, np.int16), RANDOM.random(shape[:axes]) < 0.7
    np.testing.assert_array_equal(local.masked_select(mask, x), x[mask], strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("shape", [(0,), (1,), (300, 2), (50001, 1), (9000, 5)])
@pytest.mark.parametrize("rows", [False, True])
def test_unique(local, dtype, shape, rows):
    x = RANDOM.integers(-3, 3 if shape[-1] > 1 else 20000, shape).astype(dtype)
    expected = np.unique(x if rows else x.ravel(), True, True, True, axis=0)
    for got, right in zip(local.unique(x, rows=rows).values(), expected, strict=True):
        np.testing.assert_array_equal(got, right, strict=True)


def greedy(boxes, scores, threshold, least=-1, limit=None):
    left, kept = [i for i in np.argsort(-scores, kind="stable") if scores[i] > least], []
    left, areas = np.int64(left), (boxes[:, 2:] - boxes[:, :2]).prod(1)
    while len(left) and len(kept) != limit:
        best, left = left[0], left[1:]
        kept.append(best)
        low = np.maximum(boxes[best, :2], boxes[left, :2])
        shared = (np.minimum(boxes[best, 2:], boxes[left, 2:]) - low).clip(0).prod(1)
        with np.errstate(invalid="ignore"):  # two empty boxes do not overlap
            left = left[~(shared / (areas[left] + areas[best] - shared) > np.float32(threshold))]
    return kept


def random_boxes(*shape):
    corners = RANDOM.random((*shape, 2), np.float32) * 100
    return np.concatenate([corners, corners + 1 + RANDOM.random((*shape, 2), np.float32) * 9], -1)


@pytest.mark.parametrize("count", [0, 1, 100, 1025, 9000])
def test_nms(local, count):
    boxes, scores = random_boxes(count), RANDOM.random(count, np.float32).round(2)
    assert local.nms(boxes, scores, 0.3).tolist() == greedy(boxes, scores, 0.3)


@pytest.mark.parametrize("threshold", [0, 0.6, 0.97])
def test_nms_among_boxes_of_any_size(local, threshold):
    boxes, scores = random_boxes(4000), RANDOM.random(4000, np.float32)
    boxes[:, 2:] = boxes[:, :2] + np.exp(RANDOM.normal(-1, 2, (4000, 2))).astype(np.float32)
    boxes[::7, 2] = boxes[::7, 0]
    boxes[1::9] = boxes[2::9] * np.float32(1.0001)
    assert local.nms(boxes, scores, threshold).tolist() == greedy(boxes, scores, threshold)


@pytest.mark.parametrize("limit", [0, 5, 700])
def test_nms_of_a_batch(local, limit):
    boxes, scores = random_boxes(2, 5000), RANDOM.random((2, 3, 5000), np.float32)
    expected = [
        [picture, kind, box]
        for picture, kind in np.ndindex(2, 3)
        for box in greedy(boxes[picture], scores[picture, kind], 0.2, 0.5, limit)
    ]
    assert local.nms(boxes, scores, 0.2, score_threshold=0.5, limit=limit).tolist() == expected


def test_later_steps_take_the_true_length(client):
    for count in (3, 0, 5):
        x = (np.arange(8) < count).astype(np.float32)
        steps = client.pipeline()
        before = steps.neg(x)
        found = steps.nonzero(before)
        picked, plain = steps.run([steps.gather_nd(before, found), steps.add(before, x)])
        assert (picked.tolist(), plain.any()) == ([-1] * count, False)


def test_an_error_names_its_step(local):
    steps = local.pipeline()
    steps.reshape(steps.nonzero(np.ones(3, np.float32)), shape=[2])
    with pytest.raises(tensord.InvalidArgument, match="step 1: "):
        steps.run()


def test_unique_refuses_rows_that_one_item_cannot_copy(local):
    widest = np.ones((1, 1 << 22), np.float32)
    np.testing.assert_array_equal(local.unique(widest, rows=True)["values"], widest)
    with pytest.raises(tensord.InvalidArgument, match="a row may hold at most 4194304 elements"):
        local.unique(np.ones((1, widest.size + 1), np.float32), rows=True)
