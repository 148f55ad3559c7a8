"""Health, reflection, GetStatus and Probe."""

import signal
import subprocess
import sys

import grpc
import pytest

from tests.cli.program import PATIENCE, reserved_address, wait_for
from tests.cli.stock_client import Session, tensor, together
from tests.monitoring.rpcs import ONES, channel, cluster, probe, push, status, unary, workers

SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"


def refusal(call, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **fields)
    return caught.value.code().name, caught.value.details()


def waits(daemon):
    return wait_for(lambda: status(daemon, waits=True).jobs[0].waits, "a wait")


def test_health_needs_no_token_and_ends_with_the_daemon(serve, address, token):
    daemon = serve("--listen", address, "--token-file", token)
    for request in (b"", b"\x0a\x0fgradkv.v1.Store"):
        assert unary(address, "/grpc.health.v1.Health/Check", request) == SERVING
    with channel(address) as open_channel:
        watch = open_channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=PATIENCE)
        assert next(watch) == SERVING
        daemon.process.terminate()
        assert next(watch) == NOT_SERVING
        del watch
    assert daemon.process.wait(PATIENCE) == 0


def test_reflection_needs_no_token(serve, address, token):
    serve("--listen", address, "--token-file", token)
    command = [f"{sys.prefix}/bin/grpcurl", "-plaintext", address, "describe", "gradkv.v1.Store"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert "rpc Session ( stream .gradkv.v1.Request )" in result.stdout, result.stderr
    command[3:] = ["grpc.health.v1.Health/Check"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert '"status": "SERVING"' in result.stdout, result.stderr


def test_status_says_who_waits_for_whom_and_changes_nothing(serve, address):
    first, second = cluster(serve, address, 2)
    with workers([first, first, second]) as sessions:
        sessions[2].call(pull={"key": "w"})
        for session in sessions[:2]:
            session.send(**push())
        wait_for(lambda: waits(first)[0].ranks == [0, 1], "both to wait")
        (wait,) = waits(first)
        assert wait.call == 'push of "w", round 1'
        assert [(absent.rank, absent.last_call) for absent in wait.absentees] == [(2, 'pull "w"')]
        assert not status(second, waits=True).jobs[0].waits
        assert not status(first).jobs[0].waits

        assert sessions[2].call(**push()).round == 1
        assert [session.receive().round for session in sessions[:2]] == [1, 1]
        assert not status(first, waits=True).jobs[0].waits


def test_an_init_waits_for_rank_0(serve):
    daemon = serve()
    with workers([daemon, daemon]) as sessions:
        sessions[1].send(init={"key": "new"}, **tensor(ONES))
        (wait,) = waits(daemon)
        assert (wait.call, wait.ranks, wait.absentees[0].rank) == ('init of "new"', [1], 0)


def test_a_frozen_daemon_is_named_and_holds_up_no_status(serve, address):
    first, second = cluster(serve, address, 2, "--liveness-timeout", 600)
    with workers([first, second]) as sessions:
        sessions[0].send(**push())
        waits(first)
        second.process.send_signal(signal.SIGSTOP)
        wait_for(lambda: waits(first)[0].silent_hosts, "the silence")
        (other,) = status(first, cluster=True).others
        assert other.error.code == grpc.StatusCode.DEADLINE_EXCEEDED.value[0]
        second.process.send_signal(signal.SIGCONT)
        assert sessions[1].call(**push()).round == 1


def test_status_has_the_traffic_and_keys_of_the_cluster(serve, address):
    first, second = cluster(serve, address, 2)
    with workers([first, second]) as sessions:
        together(sessions, lambda _: {"init": {"key": "a"}, **tensor(ONES)})

        def rate():
            together(sessions, lambda _: push())
            return status(first).jobs[0].send_bits_per_second

        wait_for(rate, "a rate")
        ours = status(first, cluster=True, most_keys=1)
        (theirs,) = ours.others
        assert theirs.self.id == status(second).self.id
        assert ours.traffic.bytes_sent == theirs.traffic.bytes_received > 2 * ONES.nbytes
        assert ours.traffic.bytes_sent == ours.jobs[0].bytes_sent
        assert [key.key for key in theirs.jobs[0].first_keys] == ["a"]
        assert (ours.connections, ours.security) == (1, "open to anyone, not encrypted")
    assert refusal(status, first, most_keys=-1)[0] == "INVALID_ARGUMENT"


def test_an_elastic_job_has_waits_too(serve):
    daemon = serve()
    join = {"job": "run", "elastic": {"min_workers": 2}}
    plan = {
        "name": "train",
        "plan": {"size": 8, "global_batch": 4, "end_epoch": 1, "tail": "TAIL_EXACT"},
    }
    with Session(daemon.address) as early, Session(daemon.address) as late:
        sessions = [early, late]
        together(sessions, lambda _: {"join": join})
        steps = together(sessions, lambda _: {"next_step": plan})
        early.send(commit={})
        wait = wait_for(lambda: [wait for wait in waits(daemon) if wait.absentees], "a commit")[0]
        assert wait.ranks == [steps[0].step.rank]
        assert [absent.rank for absent in wait.absentees] == [steps[1].step.rank]


def test_probe_measures_any_way(serve, address):
    first, second = cluster(serve, address, 2)
    ours, theirs = (status(daemon).self.id for daemon in (first, second))
    quick = probe(first, target=theirs)
    assert quick.round_trip_seconds > 0 == quick.bits_per_second
    assert probe(first, source=theirs, target=ours, seconds=0.1).bits_per_second > 0
    assert probe(first).round_trip_seconds > 0
    assert status(first).traffic.bytes_sent == 0
    assert refusal(probe, first, target=ours ^ theirs)[0] == "NOT_FOUND"
    for seconds in (-1, 11, float("nan")):
        assert refusal(probe, first, seconds=seconds)[0] == "INVALID_ARGUMENT"


def test_probe_and_status_find_a_wrong_advertised_address(serve, address):
    flags = ["--coordinator", address, "--insecure"]
    first = serve(*flags)
    with reserved_address() as nobody:
        twin, lost = (status(serve(*flags, "--advertise", to)).self.id for to in (address, nobody))
        first.await_daemons(3)
        code, message = refusal(probe, first, target=twin)
        assert code == "NOT_FOUND"
        assert "another daemon" in message
        code, message = refusal(probe, first, target=lost)
        assert code == "UNAVAILABLE"
        assert nobody in message
        errors = {
            other.self.id: other.error.message for other in status(first, cluster=True).others
        }
        assert "another daemon" in errors[twin]
        assert errors[lost]


def test_a_probe_does_not_keep_a_daemon_from_stopping(serve, address):
    first, second = cluster(serve, address, 2, "--liveness-timeout", 600)
    request = b"\x11" + status(second).self.id.to_bytes(8, "little")
    second.process.send_signal(signal.SIGSTOP)
    with channel(first.address) as open_channel:
        pending = open_channel.unary_unary("/gradkv.v1.Store/Probe").future(request)
        status(first)
        first.process.terminate()
        assert first.process.wait(PATIENCE) == 0
        assert pending.exception(PATIENCE).code() == grpc.StatusCode.UNAVAILABLE
