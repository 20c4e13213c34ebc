"""Running a script in a fresh interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import lightemu as le


def run_python(script, folder, **environment):
    paths = os.pathsep.join([str(Path(__file__).parent), str(Path(le.__file__).parents[1])])
    environment = os.environ | {"PYTHONPATH": paths} | environment
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=folder, env=environment)
    assert result.returncode == 0, result.stderr.decode()
    return result


def loaded_modules(code, folder):
    printed = run_python(f"import sys\n{code}\nprint(*sys.modules)", folder).stdout.decode()
    return set(printed.splitlines()[-1].split())
