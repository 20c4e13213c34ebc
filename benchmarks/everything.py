"""Time every public function and command, and their peers: `python benchmarks/everything.py [PATTERN ...]`.

Each case runs in a new process for each size. "Cold" is the CPU time of that process up to the end of its
first call, with imports and the loading of any fit. The other times are of a further call. Needs a Unix.
"""

import argparse
import contextlib
import gc
import io
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import warnings
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cases import AXES, CASES, Case
from made_up import Study
from peer_cases import PEERS, Elsewhere

import lightemu as le

LONGEST_REPEATED = 10  # seconds; a longer first call stands for a later one
SIZES = ["usual", *AXES.values()]


class Timing(NamedTuple):
    cold: float
    warm: float
    megabytes: float
    ess: float | None  # the smallest bulk ESS, of a sampler


def cpu_seconds() -> float:
    """`time.process_time` moves in coarse ticks once the cap's timer has been set."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def is_sampled(result: Any) -> bool:
    return isinstance(result, le.Fit) and result.trace is not None


def measure_here(name: str, peer: str, size: str, folder: str, cap: str) -> None:
    warnings.simplefilter("ignore")
    case, study = CASES[name], Study(Path(folder)).tenfold(size)
    with contextlib.redirect_stdout(io.StringIO()):
        if peer:
            work = PEERS[name][peer](study)
        else:
            work = case.prepare(study, study.load(case.needs)) if case.needs else case.prepare(study)
        signal.setitimer(signal.ITIMER_PROF, float(cap))  # ends the process, even inside compiled code
        start, result, cold = cpu_seconds(), work(), cpu_seconds()
        signal.setitimer(signal.ITIMER_PROF, 0)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        first, later = cold - start, []
        if isinstance(result, Elsewhere):
            first, ess = result
        else:
            ess = result.convergence.ess_bulk if is_sampled(result) else None
            while first < LONGEST_REPEATED and sum(later) < 0.5 and len(later) < 9:
                start = cpu_seconds()
                work()
                later.append(cpu_seconds() - start)
    if not peer and any(other.needs == name for other in CASES.values()):
        result.save(study.path(f"{name}.nc"))
    print(json.dumps(Timing(cold, max(min([first, *later]), 1e-6), peak, ess)))


@cache
def measure(name: str, peer: str, size: str, folder: str, cap: float) -> Timing | str:
    """The figures, or why there are none."""
    needs = None if peer else CASES[name].needs
    if needs and isinstance(measure(needs, "", "usual" if size == "points" else size, folder, cap), str):
        return "no fit"
    line, kernels = (
        [sys.executable, __file__, "--here", name, peer, size, folder, str(cap)],
        Path(folder, "kernels"),
    )
    compiled = None
    # Compiling happens once for an install, so a run that did any is taken again.
    while compiled != (compiled := sorted(kernels.rglob("*.nbc"))):
        done = subprocess.run(
            line,
            capture_output=True,
            text=True,
            check=False,
            env=os.environ | {"NUMBA_CACHE_DIR": str(kernels)},
        )
    if done.returncode == -signal.SIGPROF:
        return "cap"
    if done.returncode:
        reason = (done.stderr.strip() or f"status {done.returncode}").splitlines()[-1]
        print(f"{peer or name}, {size}: {reason}", file=sys.stderr)
        return "refused" if "InputError" in reason else "failed"
    return Timing(*json.loads(done.stdout.splitlines()[-1]))


def sizes_of(case: Case) -> list[str]:
    return ["usual", *(AXES[initial] for initial in case.axes)]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}" if value >= 1e-4 else "<0.0001"


def show_row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def show_heading(*cells: str) -> None:
    print()
    show_row(*cells)
    show_row(*["---"] * len(cells))


def show_times(case: Case, folder: str, cap: float) -> None:
    found = {size: measure(case.name, "", size, folder, cap) for size in sizes_of(case)}
    timed = {size: each for size, each in found.items() if isinstance(each, Timing)}
    cells = [figure(timed[size].warm) if size in timed else found.get(size, "–") for size in SIZES]
    if "usual" not in timed:
        show_row(case.name, "", *cells, "")
        return
    peaks = f"{timed['usual'].megabytes:.0f}, {max(each.megabytes for each in timed.values()):.0f}"
    show_row(case.name, f"{timed['usual'].cold:.1f}", *cells, peaks)


def speed_over(ours: Timing | str, theirs: Timing | str, cap: float) -> str:
    if isinstance(ours, str):
        return ours
    if isinstance(theirs, str):
        return f">{figure(cap / ours.warm)}" if theirs == "cap" else f"peer {theirs}"
    worth = ours.ess / theirs.ess if ours.ess and theirs.ess else 1
    return figure(worth * theirs.warm / ours.warm)


def show_peer(case: Case, peer: str, folder: str, cap: float) -> None:
    found = {
        size: [measure(case.name, who, size, folder, cap) for who in ("", peer)] for size in sizes_of(case)
    }
    usual = found["usual"][1]
    ratios = [speed_over(*found[size], cap) if size in found else "–" for size in SIZES]
    show_row(case.name, peer, figure(usual.warm) if isinstance(usual, Timing) else usual, *ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of cases, such as 'predict*'")
    parser.add_argument("--cap", type=float, default=90, help="CPU seconds for a first call (default: 90)")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--here", nargs=5, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        measure_here(*args.here)
        gc.freeze()  # so that the process ends sooner
        return
    chosen = [case for name, case in CASES.items() if any(fnmatchcase(name, each) for each in args.patterns)]
    if not chosen:
        parser.error(f"choose from: {'; '.join(CASES)}")
    larger = [f"10× {axis}" for axis in AXES.values()]
    with tempfile.TemporaryDirectory() as folder:
        show_heading("Case", "Cold", "Warm", *larger, "Peak MB")
        for case in chosen:
            show_times(case, folder, args.cap)
        if not args.no_peers:
            show_heading("Case", "Peer", "Its seconds", "Ratio", *larger)
            for case in chosen:
                for peer in PEERS.get(case.name, ()):
                    show_peer(case, peer, folder, args.cap)


if __name__ == "__main__":
    main()
