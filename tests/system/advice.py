"""Calls `doctor`, and does as it says."""

import contextlib
import json
import subprocess

from tests.system.pool import COMMAND, sh, until


def findings(*arguments, command=(COMMAND,)):
    done = subprocess.run(
        [*command, "doctor", "--json", *arguments], capture_output=True, text=True, timeout=40
    )
    found = {finding["id"]: finding for finding in json.loads(done.stdout)["findings"]}
    assert done.returncode == bool(found)
    return found


def doctor(*arguments):
    return {name: " ".join(finding.values()) for name, finding in findings(*arguments).items()}


def paste(name, command=(COMMAND,)):
    """Runs a remedy's commands, once, as the terminal shows them."""
    lines = findings(command=command)[name]["remedy"].split("\n")[1:]
    shown = sh(*command, "doctor", check=False)
    assert lines and all(f"\n    {line}\n" in shown + "\n" for line in lines)
    print(shown)
    sh("sh", "-ec", "\n".join(lines))


def diagnosed(*ids, seconds=30):
    """Waits until there are just these findings."""
    seen = {}

    def matches():
        seen.clear()
        seen.update(doctor())
        print(seen)
        return seen.keys() == set(ids)

    until(matches, seconds, pause=1)
    return seen


@contextlib.contextmanager
def mounted(source, target):
    sh("mount", "--bind", source, target)
    try:
        yield
    finally:
        sh("umount", "--lazy", target)
