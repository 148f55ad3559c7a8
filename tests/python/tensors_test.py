"""Every kind, dtype and layout of tensor."""

import gc
import os

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import gradkv
from tests.python import jobs

DTYPES = ["float32", "float64", "float16", "int32", "int64"]


def read_only(array):
    array.flags.writeable = False
    return array


def unaligned(array):
    result = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


LAYOUTS = {
    "plain": lambda x: x,
    "transposed": lambda x: x.T,
    "strided": lambda x: x[::-1, ::2],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
    "0-d": lambda x: x[1, 1, ...],
    "empty": lambda x: x[:0],
    "read-only": read_only,
    "repeated": lambda x: np.lib.stride_tricks.as_strided(x, x.shape, (0, x.itemsize)),
}


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("rows", [4, 1200])
def test_numpy_layouts(either, rows, shared):
    def work(kv):
        for number, (layout, arrange) in enumerate(LAYOUTS.items()):
            dtype = DTYPES[number % len(DTYPES)]
            base = (kv.empty if shared else np.empty)((rows, 6), dtype)
            base[...] = np.arange(rows * 6).reshape(rows, 6) % 100
            x = arrange(base)
            value = np.array(x, dtype)
            kv.init(layout, x)
            assert_array_equal(kv.pull(layout), value, layout, strict=True)
            assert_array_equal(kv.push_pull(layout, x), value * 2, layout)
            total = kv.all_reduce(layout, x)
            assert_array_equal(total, value * 2, layout)
            assert (total is x) == (layout not in ("read-only", "repeated"))
            assert_array_equal(x, total if total is x else value, layout)
            if total is x:
                x[...] = 0
                assert_array_equal(kv.pull(layout, out=x), value * 2, layout)

    jobs.run(either, 2, work)


def test_scalars_keep_their_kind(run):
    def work(kv):
        for x in (3, 1.5, np.float32(1.5), np.float64(1.5), np.int32(3), np.int64(3)):
            name = type(x).__name__
            kv.init(name, x)
            results = [kv.all_reduce(name, x), kv.push_pull(name, x), kv.pull(name)]
            assert [(type(result), result) for result in results] == [(type(x), 2 * x)] * 3

    run(2, work)


@pytest.mark.parametrize("size", [6, 6000])
def test_torch_dtypes(either, size):
    def work(kv):
        for name in [*DTYPES, "bfloat16"]:
            x = (torch.arange(size) % 50).to(getattr(torch, name)).view(2, -1).t()
            twice = 2 * x
            kv.init(name, x)
            results = [kv.push_pull(name, x), kv.pull(name), kv.broadcast(twice, root=1)]
            results += kv.gather(twice)
            assert kv.all_reduce(name, x) is x
            for result in [*results, x]:
                torch.testing.assert_close(result, twice, rtol=0, atol=0)

    jobs.run(either, 2, work)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_parameters_change_in_place_and_outside_autograd(run, dtype):
    def work(kv):
        parameter = torch.nn.Parameter(torch.ones(3, dtype=dtype))
        assert kv.all_reduce("p", parameter) is parameter
        assert parameter.is_leaf
        loss = (parameter**2).sum()
        kv.init("loss", loss)
        assert not kv.pull("loss").requires_grad
        kv.init("k", np.ones(3, np.float32))
        return parameter.tolist(), kv.pull("loss").item(), kv.pull("k", torch.zeros(3)).tolist()

    assert run(2, work) == [([2, 2, 2], 12, [1, 1, 1])] * 2


def test_torch_tensors_that_numpy_cannot_view(run):
    """A negated view takes the same copy through the host as a tensor on a GPU."""

    def work(kv):
        negated = torch.tensor([1 + 2j]).conj().imag
        assert negated.is_neg()
        assert kv.all_reduce("n", negated) is negated
        expanded = torch.ones(1).expand(2)
        with torch.inference_mode():
            inferred = kv.all_reduce("i", torch.tensor([1 + 2j]).conj().imag)
        results = negated, kv.all_reduce("e", expanded), expanded, inferred
        return [result.tolist() for result in results]

    assert run(2, work) == [[[-4], [2, 2], [1, 1], [-4]]] * 2


def test_bfloat16_without_torch_is_not_taken_for_a_number(run):
    def work(kv):
        got = kv.broadcast(torch.tensor([1.5], dtype=torch.bfloat16) if kv.rank == 1 else None, 1)
        if kv.rank == 0:
            assert got.dtype == kv.empty(1, "bfloat16").dtype == gradkv.bfloat16
            with pytest.raises(TypeError):
                torch.from_numpy(got)
        return kv.all_reduce("a", got)

    raw, tensor = run(2, work)
    assert raw["bfloat16"].tolist() == [0x4040]
    assert tensor.tolist() == [3]


@pytest.mark.parametrize(
    ("x", "phrase"),
    [
        (np.ones(2, np.uint16), "the dtype is uint16; convert it to one of float32"),
        (np.ones(2, np.complex64), "complex64"),
        (True, "bool"),
        (10**30, "object"),
        ([1.0], "not list"),
        (torch.ones(2, dtype=torch.int16), "int16"),
        (torch.ones(2).to(torch.float8_e5m2), "Float8"),
        (torch.ones(2).to_sparse(), "[sS]parse"),
        (torch.ones(2, device="meta"), "meta"),
    ],
)
def test_unsupported_tensors(kv, x, phrase):
    with pytest.raises(gradkv.InvalidArgumentError, match=f'all_reduce of "a": .*{phrase}'):
        kv.all_reduce("a", x)


@pytest.mark.parametrize("dtype", ["uint8", "nonsense", torch.bool])
def test_unsupported_dtypes_of_empty(kv, dtype):
    with pytest.raises(gradkv.InvalidArgumentError, match="one of float32"):
        kv.empty(3, dtype)


@pytest.mark.parametrize("dtype", [np.float32, torch.bfloat16])
def test_views_of_empty_are_lent_and_not_copied(pair, dtype):
    first, second = (kv.empty((4, 2000), dtype) for kv in pair)
    assert first.dtype == dtype
    assert not first.any()
    pending = pair[0].all_reduce_async("a", first[1:3])
    first[...] = second[...] = 1  # Only the daemon, reading later, can see this.
    pair[1].all_reduce("a", second[2:])
    pending.result()
    assert first[:, 0].tolist() == [1, 2, 2, 1]


def test_empty_memory_needs_no_descriptors_and_outlives_the_client(addresses):
    def work(kv):
        before = len(os.listdir("/proc/self/fd"))
        views = [kv.empty(8, torch.int32)[2:] for _ in range(100)]
        assert len(os.listdir("/proc/self/fd")) < before + 10
        return views

    [views] = jobs.run(addresses, 1, work)
    gc.collect()
    assert sum(view.add_(1).sum() for view in views) == 600
