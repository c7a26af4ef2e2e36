"""Strided slices, padding, tiling, uneven splits and reversal."""

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each, each_call, runs, sampled
from tensorproof_suite.runtime._support.data import mixed_sample, sample
from tensorproof_suite.runtime._support.dtypes import ALL, INT32, UINT16, f32, i32, narrow

S = np.s_


def check_strided_slice(runtime, x, key, index=INT32):
    """An entry that a mask overrides holds a value that would show."""
    rows, attrs = [], {}
    for at, part in enumerate(key):
        if isinstance(part, slice):
            rows.append([1 if each is None else each for each in (part.start, part.stop, part.step)])
            masks = ["begin_mask"] * (part.start is None) + ["end_mask"] * (part.stop is None)
        else:
            rows.append([part, part + 1, 1] if isinstance(part, int) else [1, 1, 1])
            masks = [{None: "new_axis_mask", ...: "ellipsis_mask"}.get(part, "shrink_axis_mask")]
        attrs |= {name: attrs.get(name, 0) | 1 << at for name in masks}
    runtime.check("StridedSlice", [x, *np.array(rows, index).T], np.asarray(x[key]), attrs)


@Clause(
    "OPS-721",
    """StridedSlice takes begin[i]:end[i]:strides[i] along each axis i as Python does: negative positions
    count from the end, ranges are clipped, and a negative stride goes backwards. Further axes are taken
    whole.""",
)
@each_call(
    ALL,
    S[1:4, 0:6:2, 5:0:-2],
    {
        "rows": S[1:3,],
        "from_the_end": S[-3:-1, -6:4],
        "clipped": S[-100:100, 100:-100:-1],
        "nothing": S[3:1, 1:3:-1],
        "stride_past_the_end": S[1:4:100, 5:0:-100],
        "greatest_end": S[1 : 2**31 - 1 : 2,],
    },
)
@sampled
@runs("StridedSlice")
def test_strided_slice(runtime, dtype, index, call):
    check_strided_slice(runtime, mixed_sample((4, 6, 7), dtype), call, index)


@Clause(
    "OPS-722",
    """Bit i of StridedSlice's masks changes entry i: begin_mask and end_mask leave that end open,
    shrink_axis_mask makes it the single index begin[i], new_axis_mask a new axis of length 1, and
    ellipsis_mask as many whole axes as are left over.""",
)
@cases(
    "key",
    {
        "open_ends": S[:2, 2:, :],
        "open_ends_backwards": S[::-1, :2:-1, 3::-2],
        "index": S[2,],
        "last_index": S[:, -1],
        "element": S[3, -6, 2],
        "new_axes": S[None, 1:3, None, 2],
        "ellipsis_first": S[..., 1:3],
        "ellipsis_between": S[1, ..., None, ::2],
        "ellipsis_of_nothing": S[1:, 2, ..., :3],
    },
)
@sampled
@runs("StridedSlice")
def test_strided_slice_masks(runtime, key):
    check_strided_slice(runtime, sample((4, 6, 7)), key)


@Clause(
    "OPS-723",
    """Pad puts paddings[i][0] zeros before each axis i and paddings[i][1] after it. PadV2 puts a given scalar
    there.""",
)
@each("op", ["Pad", "PadV2"])
@each_call(
    ALL,
    ((3, 5), [[1, 2], [3, 0]]),
    {
        "images": ((2, 3, 3, 2), [[0, 0], [0, 1], [2, 1], [0, 0]]),
        "none": ((3, 5), [[0, 0], [0, 0]]),
        "of_empty": ((0, 2), [[1, 1], [0, 1]]),
        "of_scalar": ((), []),
    },
)
@sampled
def test_pad(runtime, dtype, index, call, op):
    x, paddings = mixed_sample(call[0], dtype), np.array(call[1], index).reshape(-1, 2)
    value = sample((), dtype, seed=1) if op == "PadV2" else narrow(0, dtype)
    expected = np.full(x.shape + paddings.sum(1), value)
    expected[tuple(map(slice, paddings[:, 0], paddings[:, 0] + x.shape))] = x
    runtime.check(op, [x, paddings, value][: 2 + (op == "PadV2")], expected)


@Clause("OPS-724", "Tile repeats the whole of each axis i multiples[i] times.")
@each_call(
    [dtype for dtype in ALL if dtype != UINT16],
    ((3, 5), [2, 3]),
    {
        "once": ((3, 5), [1, 1]),
        "never": ((3, 5), [2, 0]),
        "rank4": ((2, 1, 3, 2), [1, 3, 1, 2]),
        "of_scalar": ((), []),
    },
)
@sampled
@runs("Tile")
def test_tile(runtime, dtype, index, call):
    x = mixed_sample(call[0], dtype)
    runtime.check("Tile", [x, np.array(call[1], index)], np.tile(x, call[1]))


@Clause(
    "OPS-725",
    """SplitV cuts a tensor along an axis, counted from the end if negative, into parts of the given lengths.
    One of them may be -1, for all that the others leave.""",
)
@each_call(
    ALL,
    ([2, 1, 4], 1),
    {
        "rows": ([1, 3], 0),
        "negative_axis": ([3, 2], -1),
        "rest": ([2, -1, 1], 1),
        "empty_parts": ([0, 7, -1], 1),
        "one_part": ([7], 1),
        "only_the_rest": ([-1], 1),
    },
)
@sampled
@runs("SplitV")
def test_split_v(runtime, dtype, index, call):
    x, (sizes, axis) = mixed_sample((4, 7, 5), dtype), call
    ends = np.cumsum([x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes])
    inputs = [x, np.array(sizes, index), i32(axis)]
    runtime.check("SplitV", inputs, np.split(x, ends[:-1], axis), {"num_split": len(sizes)})


@Clause(
    "OPS-726", "ReverseV2 reverses a tensor along each axis in a vector, counted from the end if negative."
)
@each_call(ALL, [1], {"first": [0], "last": [-1], "several": [2, -3], "none": []})
@sampled
@runs("ReverseV2")
def test_reverse(runtime, dtype, index, call):
    x = mixed_sample((4, 7, 3), dtype)
    runtime.check("ReverseV2", [x, np.array(call, index)], np.flip(x, call))


@Clause(
    "OPS-727",
    """These are INVALID_ARGUMENT: in StridedSlice a stride of 0, a single index out of range, two ellipses,
    or too many entries; paddings or multiples that are negative or not one for each axis; lengths for SplitV
    that do not make up the axis; and for ReverseV2 an axis out of range or given twice.""",
)
@cases(
    "op, settings, attrs",
    {
        "zero_stride": ("StridedSlice", [[0], [2], [0]], {}),
        "index_past_the_end": ("StridedSlice", [[3], [4], [1]], {"shrink_axis_mask": 1}),
        "index_before_the_start": ("StridedSlice", [[-4], [-3], [1]], {"shrink_axis_mask": 1}),
        "two_ellipses": ("StridedSlice", [[0, 0], [1, 1], [1, 1]], {"ellipsis_mask": 3}),
        "too_many_entries": ("StridedSlice", [[0] * 3, [1] * 3, [1] * 3], {}),
        "unequal_lengths": ("StridedSlice", [[0, 0], [1], [1, 1]], {}),
        "negative_padding": ("Pad", [[[0, 0], [-1, 0]]], {}),
        "paddings_of_one_axis": ("Pad", [[[1, 1]]], {}),
        "several_values": ("PadV2", [[[0, 0], [1, 1]], f32([1, 2])], {}),
        "negative_multiple": ("Tile", [[1, -1]], {}),
        "too_few_multiples": ("Tile", [[2]], {}),
        "too_many_multiples": ("Tile", [[2, 1, 1]], {}),
        "parts_too_short": ("SplitV", [[1, 2], 1], {"num_split": 2}),
        "parts_too_long": ("SplitV", [[3, 2], 1], {"num_split": 2}),
        "two_rests": ("SplitV", [[-1, -1], 1], {"num_split": 2}),
        "reversed_out_of_range": ("ReverseV2", [[2]], {}),
        "reversed_twice": ("ReverseV2", [[1, -1]], {}),
    },
)
@sampled
def test_bad_rearrangements(runtime, op, settings, attrs):
    given = [each if isinstance(each, np.ndarray) else i32(each) for each in settings]
    runtime.refuses(op, [sample((3, 4)), *given], attrs, room=2)
