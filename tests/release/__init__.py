"""What a release promises: it installs, its API stays, and stored files open."""

import os
import subprocess


def run_in(environment, command, cwd, **variables):
    """The output of a shell `command`, with that virtual environment active."""
    activated = {
        "VIRTUAL_ENV": str(environment),
        "PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": "",
    }
    done = subprocess.run(
        command,
        shell=True,
        cwd=cwd,
        env=os.environ | activated | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout
