"""Keeps what needs a fixed set of workers out of elastic jobs."""

from gradkv import Client, FailedPreconditionError


def refuse_elastic(kv: Client, what: str, advice: str) -> None:
    if kv.elastic:
        raise FailedPreconditionError(f"{what} is not for elastic jobs: {advice}")
