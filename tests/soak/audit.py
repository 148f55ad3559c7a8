"""Judges what a job's keys, tables and workers held at its end. ledger.h says what they count."""

import numpy as np

from tests.soak.cluster import SAMPLES

MODEL = ["weights", "embedding", "trail"]
ROUNDING = 1e-10  # Of a key's largest element. Sums differ in order, since the deals do.


def epochs_of(history):
    return max(len(state["epochs"]) for state in history.states.values()) // SAMPLES


def model_difference(state, reference):
    differences = (np.subtract(state[key], reference[key]) for key in MODEL)
    scales = (np.abs(reference[key]).max() for key in MODEL)
    return np.max([np.abs(d).max() / scale for d, scale in zip(differences, scales, strict=True)])


def audit(history, reference):
    """Lists what is wrong. `reference` is the state of an undisturbed run of as many epochs."""
    findings = [*_audit_counters(history), *_audit_own_states(history, reference)]
    for worker, state in history.states.items():
        problems = [*_audit_samples(state, epochs_of(history)), *_compare(state, reference)]
        findings += [f"{worker} reads that {problem}" for problem in problems]
    return findings


def _audit_samples(state, epochs):
    table = np.reshape(state["epochs"], (-1, SAMPLES))
    for verb, wrong in ("lost", table < 1), ("repeated", table > 1):
        for epoch, sample in np.argwhere(wrong)[:3]:
            yield f"sample {sample} was {verb} in epoch {epoch}"
    counts = np.array(state["visits"][:SAMPLES])
    for sample in np.flatnonzero(counts != epochs)[:3]:
        yield f"sample {sample} was used {counts[sample]:g} times in {epochs} epochs"


def _compare(state, reference):
    if state["visits"][SAMPLES:] != reference["visits"][SAMPLES:]:
        yield "the batches were not those of the undisturbed run"
    difference = model_difference(state, reference)
    if not difference <= ROUNDING:
        yield f"the model differs from the undisturbed run's by {difference:.1e}"


def _audit_counters(history):
    for key in "counter", "counter_rows":
        # A worker may have read them before another's last push.
        counts = np.max([state[key] for state in history.states.values()], axis=0)
        processes = len(next(iter(history.states.values()))["counter"])
        for process, own in enumerate(counts.reshape(processes, -1)):
            least, most = history.acknowledged[process], history.attempted[process]
            if not least <= own.min() <= own.max() <= most:
                yield (
                    f"{key} has {own.tolist()} for process {process}, "
                    f"which attempted {most} pushes and had {least} acknowledged"
                )


def _audit_own_states(history, reference):
    """A worker that had to reconnect in the very last step is left with an older one."""
    *steps, _ = reference["own"]
    current = [state["own"] for state in history.states.values() if state["own"][:-1] == steps]
    if not current or any(own != reference["own"] for own in current):
        yield "the workers' own state is not that of the undisturbed run"
