"""Kills, freezes and drains at random, but never more at once than an elastic job must survive."""

import collections
import itertools
import random
import time

from tests.soak.processes import Place, State

# A host is a daemon with its workers. The deck is shuffled anew whenever it is used up.
DECK = [
    *itertools.product(
        ["kill", "kill", "short freeze", "long freeze"], ["worker", "daemon", "host"]
    ),
    ("kill", "worker"),
    ("drain", "daemon"),
]
FREEZES = {"short freeze": (0.05, 0.6), "long freeze": (1.2, 2.5)}  # In liveness timeouts.
LONGEST_GAP = 0.4  # Seconds between two faults, if the job can take another.
LONGEST_REPAIR = 0.4  # Seconds until a replacement starts.
SOUND_HOSTS = 2  # That every fault leaves, so that rows have a backup and own state a holder.


def after(seconds):
    then = time.monotonic() + seconds
    return lambda: time.monotonic() >= then


class Faults:
    def __init__(self, cluster, seed):
        self.kinds = collections.Counter()
        self.circumstances = collections.Counter()
        self._cluster = cluster
        self._order = random.Random(seed)  # Its own, since timing decides how often others draw.
        self._random = random.Random(seed + 1)
        self._deck = []
        self._last_fault = 0.0

    def inflict_one(self):
        if not self._deck:
            self._cluster.settle()  # Or else a worker that is stuck would soon be replaced.
            self._deck = self._order.sample(DECK, len(DECK))
        action, target = kind = self._deck.pop()
        # Or else most faults would hit what has yet to come back from another.
        aim = self._order.choice([self._has_leader, self._is_working, self._is_working, any])
        if action == "drain" and aim is any:  # A daemon that is starting has no handler yet.
            aim = self._is_working
        while True:
            self._cluster.wait_for(lambda: self._victims(target, aim), "the job to recover")
            # Short gaps are the likeliest, to land in the last fault's recovery.
            self._cluster.wait_for(after(LONGEST_GAP * self._random.random() ** 3), "a moment")
            if victims := self._victims(target, aim):
                break
        places = self._random.choice(victims)
        self._count(kind, places)
        self._cluster.note(f"fault {self.kinds.total()} is a {action} of a {target}")
        self._strike(action, places)
        self._last_fault = time.monotonic()

    def _victims(self, target, aim):
        """Lists of places, any one of which may be hit now."""
        workers, daemons = self._cluster.workers, self._cluster.daemons
        if target == "worker":
            victims = [[worker] for worker in workers]
        elif not self._backups_are_whole():
            return []
        elif target == "host":
            victims = [[daemon, *(w for w in workers if w.daemon is daemon)] for daemon in daemons]
        else:
            victims = [[daemon] for daemon in daemons]
        return [
            places
            for places in victims
            if aim(places)
            and all(place.state is State.RUNNING for place in places)
            and len(self._sound_hosts(without=places)) >= SOUND_HOSTS
        ]

    def _sound_hosts(self, without=()):
        sound = (worker for worker in self._cluster.workers if worker.sound)
        return {w.daemon for w in sound if w not in without and w.daemon not in without}

    def _backups_are_whole(self):
        """A view has no steps until its handover is over, so a later step is the proof."""
        daemons = self._cluster.daemons
        return all(
            d.state is not State.ENDING and self._stepped_since(d.disturbed) for d in daemons
        )

    def _stepped_since(self, moment):
        return any(worker.last_dealt > moment for worker in self._cluster.workers)

    def _has_leader(self, places):
        leader = self._cluster.history.leader
        return leader.sound and (leader in places or leader.daemon in places)

    def _is_working(self, places):
        return any(w.sound and (w in places or w.daemon in places) for w in self._cluster.workers)

    def _count(self, kind, places):
        self.kinds[kind] += 1
        self.circumstances["hit the leader or its daemon"] += self._has_leader(places)
        self.circumstances["hit the first host's daemon"] += self._cluster.daemons[0] in places
        recovering = not self._stepped_since(self._last_fault)
        self.circumstances["came with no step since the one before"] += recovering

    def _strike(self, action, places):
        cluster = self._cluster
        if action == "kill":
            cluster.do(Place.kill, places)
            for place in places:
                cluster.when(after(self._random.uniform(0, LONGEST_REPAIR)), Place.start, [place])
        elif action == "drain":
            cluster.do(Place.drain, places)
            cluster.when(lambda: places[0].state is State.DOWN, Place.start, places)
        else:
            cluster.do(Place.freeze, places)
            seconds = cluster.settings.liveness * self._random.uniform(*FREEZES[action])
            cluster.when(after(seconds), Place.thaw, places)
