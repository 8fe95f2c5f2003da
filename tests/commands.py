"""Runs the installed command."""

import json
import os
import subprocess
import sys
from pathlib import Path

COMMAND = Path(sys.executable).with_name("condor_corebench")


def corebench(*arguments, status=0, env=None, **options):
    environment = {**os.environ, "CONDOR_CONFIG": os.devnull, "COLUMNS": "80", **(env or {})}
    command = [COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300, **options)
    assert "Traceback" not in done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def corebench_json(*arguments, **options):
    return json.loads(corebench(*arguments, "--json", **options).stdout)
