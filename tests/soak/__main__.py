"""A run begins with kills and new images. Then it has none, so that one process lives long enough to show a leak."""

import argparse
import random
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

from tests.harness import Operator, Proxy, Tree
from tests.harness.auditing import AuditedCluster
from tests.harness.following import module_sources_served
from tests.harness.objects import custom_kind
from tests.harness.releasing import established
from tests.harness.remotes import GitServer
from tests.soak import modules, usage
from tests.soak.audit import Audit
from tests.soak.disturbances import Disturbances

_BURST = 15  # CPU seconds that may be spent ahead, so that disturbances still overlap


@contextmanager
def noting(audit):
    try:
        yield
    except Exception:
        audit.note(traceback.format_exc())
        time.sleep(5)


def collecting_machines(cluster):
    established(cluster, custom_kind("Machine"))
    return cluster.collecting()


def soak(op, proxy, repo, audit, options, memory_file):
    disturbances = Disturbances(op, proxy, repo, audit, options.seed)
    disturbances.begin()
    usage.record_memory(op, memory_file)
    assert audit.settle(), "the first start failed"
    audit.data.add_widgets()
    started, spent, seconds = time.monotonic(), usage.cpu_seconds(), options.minutes * 60

    def is_ahead():
        return usage.cpu_seconds() - spent > (time.monotonic() - started) * options.cores

    def disturb(duration):
        end = time.monotonic() + duration
        while time.monotonic() < end:
            with noting(audit):
                if is_ahead():
                    disturbances.rest(min(_BURST / options.cores, end - time.monotonic()))
                else:
                    disturbances.one()

    def settle():
        disturbances.calm(enable_all=True)  # all run, so that the two measurements compare like with like
        if audit.settle():
            print(f"{time.monotonic() - started:4.0f} s: the cluster equals the configuration")

    with_kills = min(seconds / 2, 15 * 60)
    disturb(with_kills)
    for action in disturbances.the_rest():
        with noting(audit):
            disturbances.do(action)
            disturbances.rest(6)
    disturbances.may_restart = False
    settle()
    disturb((seconds - with_kills) * 0.2)
    settle()
    before = usage.measure(op)
    disturb((seconds - with_kills) * 0.8)
    settle()
    after = usage.measure(op)
    disturbances.do(disturbances.restart)
    print(", ".join(f"{name.replace('_', ' ')} {count}" for name, count in disturbances.done.most_common()))
    print("\n".join(f"{name:>20}: {before[name]} to {after[name]}" for name in before))
    revisions = sum(verb == "create" for verb, *_ in audit.log.records)
    print(f"The audit log has {audit.log.deletions} deletions, {audit.log.by_controllers} of them by controllers")
    print(f"It has {revisions} revisions")
    print(f"{len(audit.data.uids)} claims, Namespaces, CRDs and custom resources were followed")
    took = time.monotonic() - started
    print(f"The run took {took:.0f} s and {(usage.cpu_seconds() - spent) / took:.2f} cores")
    if not (revisions and audit.log.by_controllers):
        audit.note("the audit log missed what happened")
    for problem in usage.growth(before, after):
        audit.note(problem)
    disturbances.stop()
    audit.read_log()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    parser.add_argument("--minutes", type=float, default=10, help="of random disturbances; default: 10")
    parser.add_argument("--cores", type=float, default=0.35, help="rest when the run has used more; default: 0.35")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    log = Path(tempfile.gettempdir(), f"addon-operator-soak-{options.seed}.log")
    print(f"Seed {options.seed}, {modules.COUNT} modules, {options.minutes:g} minutes")
    print(f"The operator's memory goes to {log.with_suffix('.csv')}")
    with (
        tempfile.TemporaryDirectory(prefix="soak-") as home,
        AuditedCluster(Path(home, "cluster")) as cluster,
        collecting_machines(cluster),
        Proxy(cluster) as proxy,
        module_sources_served(cluster),
        GitServer(Path(home, "git")) as repo,
        Operator(cluster, Tree(Path(home))) as op,
    ):
        op.env["KUBECONFIG"] = str(proxy.kubeconfig)
        audit = Audit(op, modules.initial())
        try:
            with noting(audit):
                soak(op, proxy, repo, audit, options, log.with_suffix(".csv"))
        finally:
            log.write_text(op.log())
            print(f"The operator's log is in {log}")
    print("\n".join(f"FAILED: {problem}" for problem in audit.problems) or "Passed")
    sys.exit(bool(audit.problems))


if __name__ == "__main__":
    main()
