"""Time every public function and command: `python benchmarks/everything.py [PATTERN ...]`.

Each case runs in a new process for each size. "Cold" is the CPU time of that process up to the end of its
first call, with imports and the loading of any fit. "Warm" is a further call. Needs a Unix.
"""

import argparse
import contextlib
import gc
import io
import json
import resource
import signal
import subprocess
import sys
import tempfile
import warnings
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from cases import AXES, BY_NAME, CASES, Case
from made_up import Study

LONGEST_REPEATED = 2.5  # seconds; a longer first call stands for the warm one, and is marked with ≤
COLUMNS = "{:30} {:12} {:>8} {:>9} {:>8}  {}"


def cpu_seconds() -> float:
    """`time.process_time` moves in coarse ticks once the cap's timer has been set."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def measure_here(name: str, axis: str, folder: str, cap: str) -> None:
    signal.setitimer(signal.ITIMER_PROF, float(cap))  # ends the process, even inside compiled code
    warnings.simplefilter("ignore")
    case, study = BY_NAME[name], Study(Path(folder)).tenfold(axis)
    with contextlib.redirect_stdout(io.StringIO()):
        work = case.prepare(study, study.load(case.needs)) if case.needs else case.prepare(study)
        start = cpu_seconds()
        result = work()
        cold = cpu_seconds()
        signal.setitimer(signal.ITIMER_PROF, 0)
        seconds = [cold - start]
        # Loading alone can make the first call at the usual size long.
        if seconds[0] < LONGEST_REPEATED * (2 if axis == "usual" else 1):
            while len(seconds) == 1 or (sum(seconds[1:]) < 0.1 and len(seconds) < 6):
                start = cpu_seconds()
                work()
                seconds.append(cpu_seconds() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    if any(other.needs == name for other in CASES):
        result.save(study.path(f"{name}.nc"))
    print(
        json.dumps({"cold": cold, "warm": max(min(seconds), 1e-6), "repeated": len(seconds) > 1, "MB": peak})
    )


@cache
def measure(name: str, axis: str, folder: str, cap: float) -> dict[str, Any] | str:
    """The figures, or why there are none."""
    needs = BY_NAME[name].needs
    if needs and isinstance(measure(needs, "usual" if axis == "points" else axis, folder, cap), str):
        return f"not run: needs {needs}"
    line = [sys.executable, __file__, "--here", name, axis, folder, str(cap)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    if done.returncode == -signal.SIGPROF:
        return f"over the cap of {cap:g} s"
    if done.returncode:
        return "failed: " + (done.stderr.strip() or f"status {done.returncode}").splitlines()[-1]
    return json.loads(done.stdout)


def row(case: Case, axis: str, folder: str, cap: float) -> str:
    size, found = axis if axis == "usual" else f"10× {axis}", measure(case.name, axis, folder, cap)
    if isinstance(found, str):
        return COLUMNS.format(case.name, size, "", "", "", found)
    note = ""
    if case.peer and axis in axes_of(BY_NAME[case.peer]):
        peer = measure(case.peer, axis, folder, cap)
        ratio = peer if isinstance(peer, str) else f"{warm(peer)} s, {peer['warm'] / found['warm']:.3g}× ours"
        note = f"{case.peer}: {ratio}"
    return COLUMNS.format(case.name, size, f"{found['cold']:.2f}", warm(found), f"{found['MB']:.0f}", note)


def warm(found: dict[str, Any]) -> str:
    return f"{'' if found['repeated'] else '≤'}{found['warm']:.3g}"


def axes_of(case: Case) -> list[str]:
    return ["usual", *(AXES[initial] for initial in case.axes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of cases, such as 'predict*'")
    parser.add_argument("--cap", type=float, default=12, help="CPU seconds for a cold call (default: 12)")
    parser.add_argument("--here", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        measure_here(*args.here)
        gc.freeze()  # so that the process ends sooner
        return
    chosen = [case for case in CASES if any(fnmatchcase(case.name, each) for each in args.patterns)]
    if not chosen:
        parser.error(f"choose from: {'; '.join(case.name for case in CASES)}")
    print(COLUMNS.format("Case", "Size", "Cold s", "Warm s", "Peak MB", "Peer"))
    with tempfile.TemporaryDirectory() as folder:
        for case in chosen:
            for axis in axes_of(case):
                print(row(case, axis, folder, args.cap).rstrip(), flush=True)


if __name__ == "__main__":
    main()
