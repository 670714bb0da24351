"""Stand-ins for Slurm's commands. A job runs on this machine, and `folder` keeps the record."""

import os
import sys

SBATCH = """
import os, re, subprocess, sys
from pathlib import Path

folder, script = Path(sys.argv[0]).parent, Path(sys.argv[1]).read_text()
if "partition=unknown" in script:
    sys.exit("sbatch: error: invalid partition specified: unknown")
job = str(len(list(folder.glob("*.sh"))) + 1)
(folder / f"{job}.sh").write_text(script)
last = re.search(r"--array=0-(\\d+)", script)
for task in range(int(last[1]) + 1) if last else [None]:
    name, variables = job, {"SLURM_JOB_ID": job, "SLURM_NTASKS": "1", "SLURM_PROCID": "0"}
    if last:
        name = f"{job}_{task}"
        variables |= {"SLURM_ARRAY_JOB_ID": job, "SLURM_ARRAY_TASK_ID": str(task)}
    state = folder / f"{name}.state"
    state.write_text("PENDING")
    if "partition=busy" not in script:
        run = f"bash {folder / job}.sh && echo COMPLETED > {state} || echo FAILED > {state}"
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.Popen(run, shell=True, env=os.environ | variables, **quiet)
print("Submitted batch job", job)
"""
SHELL = {
    "srun": 'while [[ $1 != *python* ]]; do shift; done; exec "$@"',
    "sacct": 'cd "${0%/*}"; echo "JobID|State"; for f in *.state; do echo "${f%.state}|$(cat $f)"; done',
    "scancel": 'echo CANCELLED > "${0%/*}/$1.state"',
}


def install(folder, monkeypatch):
    """Jobs of the partition `busy` never start, and the partition `unknown` is refused."""
    folder.mkdir()
    programs = {name: f"#!/bin/bash\n{text}\n" for name, text in SHELL.items()}
    for name, text in (programs | {"sbatch": f"#!{sys.executable}{SBATCH}"}).items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return folder
