"""A worker made of stock gRPC stubs. It does not import gradkv.

It pushes the float32 values in the file IN to a key, and writes the round's result, the sum over
all workers, to OUT. With gradkv.proto in DIR:

    python -m grpc_tools.protoc -I DIR --python_out=. --grpc_python_out=. gradkv.proto
    PYTHONPATH=. python worker.py IN OUT

It reads GRADKV_ADDRESS, GRADKV_TOKEN_FILE, GRADKV_TLS_CA, GRADKV_JOB, RANK and WORLD_SIZE.
"""

import argparse
import itertools
import os
import queue
import sys
from pathlib import Path
from typing import Any

import gradkv_pb2 as pb  # type: ignore[import-not-found]
import grpc
from gradkv_pb2_grpc import StoreStub  # type: ignore[import-not-found]

PART = 1 << 20


class CallError(Exception):
    """One call has failed. A grpc.RpcError means that the whole stream has."""


class Session:
    """Has one call in flight at a time. With more, match the replies to the calls by `id`."""

    def __init__(self, channel: grpc.Channel, metadata: list[tuple[str, str]]) -> None:
        self._ids = itertools.count(1)
        self._requests: queue.Queue[pb.Request | None] = queue.Queue()
        requests = iter(self._requests.get, None)
        self._replies = StoreStub(channel).Session(requests, metadata=metadata)

    def call(self, data: bytes = b"", **fields: Any) -> bytes:
        number = next(self._ids)
        for start in range(0, max(len(data), 1), PART):
            end = start + PART
            request = pb.Request(id=number, data=data[start:end], more=end < len(data), **fields)
            self._requests.put(request)
            fields = {}  # Only the first part has the call.

        parts = [next(self._replies)]
        while parts[-1].more:
            parts.append(next(self._replies))
        if parts[0].HasField("error"):
            raise CallError(parts[0].error.message)
        return b"".join(part.data for part in parts)


def open_channel() -> grpc.Channel:
    address = os.environ["GRADKV_ADDRESS"]
    if (ca := os.environ.get("GRADKV_TLS_CA")) and not address.startswith("unix:"):
        return grpc.secure_channel(address, grpc.ssl_channel_credentials(Path(ca).read_bytes()))
    return grpc.insecure_channel(address)


def metadata() -> list[tuple[str, str]]:
    pairs = [("gradkv-protocol", "1-1")]
    if path := os.environ.get("GRADKV_TOKEN_FILE"):
        pairs.append(("authorization", "Bearer " + Path(path).read_text("utf-8-sig").strip()))
    return pairs


def sum_over_workers(values: bytes) -> bytes:
    tensor = pb.TensorSpec(dtype=pb.DTYPE_FLOAT32, shape=[len(values) // 4])
    join = pb.Join(
        job=os.environ.get("GRADKV_JOB", ""),
        rank=int(os.environ.get("RANK", "0")),
        world_size=int(os.environ.get("WORLD_SIZE", "1")),
    )
    with open_channel() as channel:
        session = Session(channel, metadata())
        session.call(join=join)
        session.call(bytes(len(values)), tensor=tensor, init=pb.Init(key="w"))
        total = session.call(values, tensor=tensor, push_pull=pb.Push(key="w"))
        session.call(close=pb.Close())
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description="Sums a file of float32 over a job's workers.")
    parser.add_argument("input", metavar="IN", type=Path)
    parser.add_argument("output", metavar="OUT", type=Path)
    args = parser.parse_args()
    try:
        args.output.write_bytes(sum_over_workers(args.input.read_bytes()))
    except CallError as error:
        sys.exit(str(error))
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")


if __name__ == "__main__":
    main()
