"""Training and evaluation in an elastic job."""

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils.data import Dataset

import gradkv
from gradkv import Client, FailedPreconditionError
from gradkv._arguments import LARGEST, Key, name_of, whole_number
from gradkv.torch._attempt import Attempts, of_kind
from gradkv.torch._omissions import Omissions
from gradkv.torch._prefetch import Prefetcher
from gradkv.torch._state import State, Stateful
from gradkv.torch._step import Step
from gradkv.torch._tally import add_up, commit_sums

_taken: weakref.WeakSet[Client] = weakref.WeakSet()


class Elastic:
    """Trains models that keep their own optimizers, while workers come and go. One per client.

    Args:
      kv: a client with `elastic=True`.
      **objects: all that training changes, by name: models in their `DataParallel` wrappers,
        optimizers, schedulers, a GradScaler, and whatever else has `state_dict` and
        `load_state_dict`. A worker's first step gives it the leader's, and checkpoints hold them.
    """

    def __init__(self, kv: Client, /, **objects: Stateful) -> None:
        if not kv.elastic:
            raise FailedPreconditionError("Elastic needs a client from connect(elastic=True)")
        if kv in _taken:
            raise FailedPreconditionError("this client has an Elastic: give that one all objects")
        self._kv = kv
        self._modules = of_kind(objects, nn.Module)
        self._state = State(objects)
        self._attempts = Attempts(kv, objects)
        self._omissions = Omissions(objects, self._attempts.parameters())
        kv.share_state(self._state.dump, self._state.restore)
        _taken.add(kv)

    def steps(
        self,
        name: Key,
        dataset: Dataset[Any],
        *,
        global_batch: int,
        seed: int = 0,
        epochs: int | None = None,
        first_epoch: int = 0,
        shuffle: bool = True,
        max_batch: int | None = None,
        **loading: Any,
    ) -> Iterable[Step]:
        """`Client.steps`, with each step's data. `loading` is for PyTorch's DataLoader.

        Call `backward()` on each micro-batch's mean loss, and then `step.commit()`.
        """
        prefetcher = Prefetcher(dataset, max_batch, loading)
        steps = self._kv.steps(
            name,
            size=prefetcher.size,
            global_batch=global_batch,
            seed=seed,
            epochs=epochs,
            first_epoch=first_epoch,
            shuffle=shuffle,
            ahead=prefetcher.ahead,
        )
        return _Loop(lambda: self._train(steps, prefetcher))

    def evaluate(
        self,
        name: Key,
        dataset: Dataset[Any],
        score: Callable[[Any], Mapping[str, Any]],
        *,
        number: int,
        global_batch: int,
        max_batch: int | None = None,
        **loading: Any,
    ) -> dict[str, Any] | None:
        """Shares out one pass over the dataset, in `eval()` mode and with no gradients.

        Args:
          name: tells this evaluation from the job's other steps.
          dataset: each of its samples counts once.
          score: given a micro-batch, returns its sums: a dict of numbers or tensors.
          number: of this pass, such as the epoch. It is higher than the one before.
          global_batch: samples in a step of the pass, over all workers.
          max_batch: the most samples in one of this worker's micro-batches.
          **loading: for PyTorch's DataLoader.

        Returns:
          The totals, as floats or float64 tensors. None if the pass ended without this worker.
        """
        name, number = name_of("name", name), whole_number("number", number, 0, LARGEST - 1)
        self._attempts.require_committed("evaluate()")
        prefetcher, totals = Prefetcher(dataset, max_batch, loading), None
        steps = self._kv.steps(
            name,
            size=prefetcher.size,
            global_batch=global_batch,
            epochs=number + 1,
            first_epoch=number,
            shuffle=False,
            ahead=prefetcher.ahead,
        )
        with _evaluating(self._modules.values()), self._running(steps, prefetcher) as loop:
            for step in loop:
                _, data = prefetcher.load(step)
                if sums := commit_sums(self._kv, step, add_up(map(score, data))):
                    # The sums so far are shared state, so whoever is dealt in has them.
                    before = self._state.passes.get(name)
                    if before and before["number"] == number:
                        sums = add_up([before["sums"], sums])
                    self._state.passes[name] = {"number": number, "sums": sums}
                totals = sums if step.is_new_epoch else None
        return totals and {k: x.clone() if x.ndim else x.item() for k, x in totals.items()}

    def _train(self, steps: Iterable[gradkv.Step], prefetcher: Prefetcher) -> Iterator[Step]:
        with self._running(steps, prefetcher) as loop:
            for dealt in loop:
                self._omissions.open()
                self._attempts.open()
                step = Step(dealt, *prefetcher.load(dealt), self._attempts)
                try:
                    yield step
                    self._attempts.require_untouched()
                    self._omissions.check()
                finally:
                    step._end()
                    self._attempts.close()

    @contextlib.contextmanager
    def _running(
        self, steps: Iterable[gradkv.Step], prefetcher: Prefetcher
    ) -> Iterator[Iterator[gradkv.Step]]:
        """Ends the loop at once, though a traceback holds on to it: the others are waiting."""

        def loop() -> Any:
            for step in steps:
                if step.fresh:
                    self._attempts.renew_buckets()
                yield step

        with contextlib.closing(prefetcher), contextlib.closing(loop()) as running:
            yield running


class _Loop:
    """Not an iterator itself, so that a `break` ends a loop even if a variable holds this."""

    def __init__(self, start: Callable[[], Iterator[Step]]) -> None:
        self._start = start

    def __iter__(self) -> Iterator[Step]:
        return self._start()


@contextlib.contextmanager
def _evaluating(modules: Iterable[nn.Module]) -> Iterator[None]:
    modes = {part: part.training for module in modules for part in module.modules()}
    try:
        for module in modules:
            module.eval()
        with torch.no_grad():
            yield
    finally:
        for part, training in modes.items():  # Parents come first, and set their children too.
            part.train(training)
