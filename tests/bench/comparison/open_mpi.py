"""Open MPI as a contestant, from the second environment."""

import os
import subprocess
from shlex import quote

from tests.bench.comparison.contestants import Contestant, Launch, script

AGENT = os.path.abspath("tests/bench/comparison/mpi_agent")

# Open MPI listens on every interface, so outside the lab it gets a loopback of its own.
PRIVATE_LOOPBACK = ["unshare", "--map-root-user", "--net", "sh", "-c"]
PRIVATE_LOOPBACK += ['ip link set lo up && exec "$@"', "sh"]


def second_environment():
    """Its folder, or None outside `./dev bench`."""
    return os.environ.get("GRADKV_BENCH_PREFIX")


def obstacle(site):
    if not second_environment():
        return "only ./dev bench installs it"
    if not site.lab:
        trial = subprocess.run([*PRIVATE_LOOPBACK, "true"], capture_output=True, text=True)
        if trial.returncode != 0:
            return f"needs a network namespace ({' '.join(trial.stderr.split())})"
    return None


def settings(site):
    apart = not site.lab and len(site.workers) > 1  # Only TCP keeps loopback's "hosts" apart.
    chosen = {
        "pml": "ob1",
        "btl": "self,tcp" if apart else "self,sm,tcp",
        "btl_tcp_if_include": site.interface,
        "mpi_yield_when_idle": "1",  # Ranks share cores. Even two on two are faster with it.
    }
    if sum(map(bool, site.workers)) != 2:  # On two hosts its own choice is as fast.
        chosen["coll_tuned_use_dynamic_rules"] = "1"
        chosen["coll_tuned_allreduce_algorithm"] = "segmented_ring"
    return chosen


def launch(site, folder):
    ranks = sum(site.workers)
    programs = f"{second_environment()}/bin"
    words = [f"{programs}/mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    environment = {f"OMPI_MCA_{name}": value for name, value in settings(site).items()}
    environment |= {"TMPDIR": str(folder), "OMP_NUM_THREADS": "1"}
    if site.lab:
        slots = zip(site.addresses, site.workers, strict=True)
        words += ["--host", ",".join(f"{address}:{count}" for address, count in slots if count)]
        words += ["--prtemca", "plm_ssh_agent", f"{AGENT} {site.lab.name}"]
        words += ["--prtemca", "plm_ssh_no_tree_spawn", "1", "--leave-session-attached"]
        words = [AGENT, site.lab.name, site.addresses[0], "exec", *map(quote, words)]
    else:
        words = PRIVATE_LOOPBACK + words
    words += ["-n", ranks, *script("mpi", folder, f"{programs}/python")]
    return Launch([(words, environment)], ranks)


def open_mpi(shapes):
    return Contestant("Open MPI", shapes, launch, obstacle)
