"""Unary calls, and a small job, with stock grpcio."""

import contextlib

import grpc
import numpy as np
from tests.cli.gradkv.v1 import gradkv_pb2 as pb

from tests.cli.program import PATIENCE
from tests.cli.stock_client import Session, tensor, together

ONES = np.ones(1000, np.float32)


def channel(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


def unary(address, method, request):
    with channel(address) as open_channel:
        return open_channel.unary_unary(method)(request, timeout=PATIENCE)


def status(daemon, **fields):
    request = pb.StatusRequest(**fields).SerializeToString()
    return pb.StatusReply.FromString(unary(daemon.address, "/gradkv.v1.Store/GetStatus", request))


def probe(daemon, **fields):
    request = pb.ProbeRequest(**fields).SerializeToString()
    return pb.ProbeReply.FromString(unary(daemon.address, "/gradkv.v1.Store/Probe", request))


def cluster(serve, address, size, *flags):
    daemons = [serve("--coordinator", address, "--insecure", *flags) for _ in range(size)]
    for daemon in daemons:
        daemon.await_daemons(size)
    return daemons


@contextlib.contextmanager
def workers(daemons, job="default", key="w"):
    """One on each of the daemons, which have made the key."""
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(Session(daemon.address)) for daemon in daemons]
        size = len(sessions)
        together(sessions, lambda rank: {"join": {"job": job, "rank": rank, "world_size": size}})
        together(sessions, lambda _: {"init": {"key": key}, **tensor(ONES)})
        yield sessions


def push(key="w"):
    return {"push": {"key": key}, **tensor(ONES)}
