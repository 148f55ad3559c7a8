"""What is on the disk: the sample of format 1, and what other programs make of a checkpoint."""

import functools
import json
import shutil
import struct

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import gradkv
from tests.python import jobs

SAMPLE = "tests/data/format_1"
OPTIMIZERS = {
    "plain": None,
    "sgd": gradkv.Sgd(0.1, 0.9, nesterov=True, weight_decay=0.01),
    "adam": gradkv.Adam(0.1, grad_scale=0.5),
    "adamw": gradkv.AdamW(0.1, clip_value=2),
    "adagrad": gradkv.Adagrad(0.1, 0.01, initial_accumulator_value=0.5),
}
RAMP = np.arange(6, dtype=np.float32).reshape(2, 3)
IDS = [-(2**63), -1, 0, 5, 2**63 - 1]
UNSEEN = 77


def train(kv, steps):
    """Returns the batches, and the last all-reduce. A codec sends the third 0.2 as 0.5."""
    batches = iter(kv.batches("train", size=20, global_batch=4, seed=3))
    seen = []
    for step in steps:
        seen.append(next(batches).indices.tolist())
        gradient = RAMP * (kv.rank - 0.75) + step
        for key in OPTIMIZERS:
            kv.push(key, gradient)
        kv.push("half", gradient.astype(np.float16))
        kv.push("count", 1).result()
        kv.push("two_bit", np.full(1500, 0.2, np.float32))
        kv.push("int8", (np.arange(1500, dtype=np.float32) * (kv.rank + step + 2)) % 1009)
        kv.push_rows("table", IDS[step : step + 3], gradient.T.copy())
        total = np.full(3, 0.2, np.float32)
        kv.all_reduce("total", total, compression="two_bit")
    kv.barrier()
    return seen, total


def begin(kv):
    """The sample was saved after this, on two hosts with one worker each."""
    for key, optimizer in OPTIMIZERS.items():
        kv.init(key, RAMP, reduce="mean", optimizer=optimizer)
    group = gradkv.Group("clipped", max_norm=1, skip_nonfinite=True)
    kv.init("half", RAMP.astype(np.float16), optimizer=gradkv.Adam(0.01), group=group)
    kv.init("count", 0, mode="async", staleness=4)
    for codec in ["two_bit", "int8"]:
        kv.init(codec, np.zeros(1500, np.float32), compression=codec)
    kv.init_table("table", 2, optimizer=gradkv.Adagrad(0.1), init=gradkv.RowInit("normal", 0.1, 7))
    train(kv, [0, 1])
    kv.set_optimizer("sgd", gradkv.Sgd(0.05, 0.8))


def contents(kv):
    dense = {info.key: kv.pull(info.key) for info in kv.keys() if not info.table}
    return dense | {"table": kv.pull_rows("table", [*IDS, UNSEEN])}


def tensors_in(folder):
    files = json.loads((folder / "manifest.json").read_text())["files"]
    parts = [safetensors.numpy.load_file(folder / file["path"]) for file in files]
    return {name: tensor for part in parts for name, tensor in part.items()}


@pytest.fixture
def sample(data):
    return shutil.copytree(SAMPLE, data / "sample")


def test_the_sample_loads_as_it_was_saved(serve, data, sample):
    stored = tensors_in(sample)
    with gradkv.connect(serve("--data-dir", data).address) as kv:
        kv.load("sample")
        loaded = contents(kv)
        assert_array_equal(loaded["plain"], 1 - RAMP / 4)
        assert loaded["count"] == 4
        for key in [*OPTIMIZERS, "half", "count", "two_bit", "int8"]:
            assert_array_equal(loaded[key], stored[f"value/{key}"], strict=True)
        assert sorted(int(i) for ids, _ in kv.export_rows("table") for i in ids) == IDS[:4]

        kv.save("again")
    again = tensors_in(data / "again")
    for name, tensor in stored.items():
        if "residuals" not in name:
            assert_array_equal(again[name], tensor, err_msg=name, strict=True)


def test_the_sample_goes_on_like_an_unbroken_run(two_hosts, sample):
    def unbroken(kv):
        begin(kv)
        plan = kv.batches("train", size=20, global_batch=4, seed=3)
        third = [batch.indices.tolist() for batch in plan][2]
        train(kv, [2])
        return third, contents(kv), kv.keys()

    def resumed(kv):
        kv.load("sample")
        [batch], total = train(kv, [2])
        assert_array_equal(total, 1)
        assert_array_equal(kv.pull("two_bit"), 1)
        return batch, contents(kv), kv.keys()

    runs = [jobs.run(two_hosts, 2, work) for work in (resumed, unbroken)]
    for (batch, values, keys), (third, expected, expected_keys) in zip(*runs, strict=True):
        assert (batch, keys) == (third, expected_keys)
        for key, value in expected.items():
            assert_allclose(values[key], value, rtol=1e-6, err_msg=key)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = functools.reduce(lambda c, _: c >> 1 ^ 0x82F63B78 * (c & 1), range(8), crc ^ byte)
    return f"{crc ^ 0xFFFFFFFF:08x}"


def encoded(value):
    match value:
        case dict():
            members = (encoded(name) + encoded(value[name]) for name in sorted(value))
            return struct.pack("<cQ", b"o", len(value)) + b"".join(members)
        case list():
            return struct.pack("<cQ", b"a", len(value)) + b"".join(map(encoded, value))
        case str():
            return struct.pack("<cQ", b"s", len(value.encode())) + value.encode()
        case bool():
            return struct.pack("<cQ", b"b", value)
    return struct.pack("<cd", b"n", value)


def test_the_checksums_are_as_documented(sample):
    manifest = json.loads((sample / "manifest.json").read_text())
    assert manifest.pop("crc32c") == crc32c(encoded(manifest))
    [file] = manifest["files"]
    assert file["crc32c"] == crc32c((sample / file["path"]).read_bytes())


def test_safetensors_opens_every_dtype_shape_and_name(serve, data):
    import torch
    from safetensors.torch import load_file

    dtypes = [torch.float16, torch.float64, torch.bfloat16, torch.int64, torch.float32, torch.int32]
    values = {
        f"{dtype} {shape}": torch.full(shape, 3, dtype=dtype)
        for dtype in dtypes
        for shape in [(), (0, 4), (3, 1, 5)]
    }
    names = ["fc1.weight", "../up", "__metadata__", 'a"\\\n\0<\u2028', "重み\U0001f600\U000e0001"]
    values |= {name: torch.rand(3) for name in names}
    with gradkv.connect(serve("--data-dir", data).address) as kv:
        kv.init(list(values), list(values.values()))
        kv.save("run")

        # Sorted, indented anew, in ASCII, with Windows' line ends and a byte order mark.
        manifest = data / "run/manifest.json"
        text = json.dumps(json.loads(manifest.read_text("utf-8")), indent=4, sort_keys=True)
        manifest.write_text(text, "utf-8-sig", newline="\r\n")
        kv.load("run")

    [path] = data.glob("run/*/*.safetensors")
    expected = {f"value/{key}": value for key, value in values.items()}
    torch.testing.assert_close(load_file(path), expected, rtol=0, atol=0)
    (length,) = struct.unpack_from("<Q", path.read_bytes())
    for name, entry in json.loads(path.read_bytes()[8 : 8 + length]).items():
        assert (8 + length + entry["data_offsets"][0]) % expected[name].element_size() == 0
