"""The command `doctor`."""

from __future__ import annotations

import argparse
import json

from corebench import Failure
from corebench.cli import options
from corebench.condor.config import read_config
from corebench.doctor import checks
from corebench.doctor.facts import gather
from corebench.doctor.verdicts import Finding, Fine, Unknown, Verdicts
from corebench.machine.sysfs import HOST
from corebench.text import escaped, plain, wrapped


def doctor_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--submit-host", metavar="HOST", help="look for refused claims of this name or address only"
    )
    options.add_json(parser)


def doctor_command(arguments: argparse.Namespace) -> int:
    """Say what is wrong on this node, with the evidence and the remedy, whose commands
    are for root. Changes nothing. Exit status 0 without a finding, 1 with any."""
    verdicts = list(_examine(arguments.submit_host))
    findings = [verdict for verdict in verdicts if isinstance(verdict, Finding)]
    fine, unknown = ([each.text for each in verdicts if isinstance(each, kind)] for kind in (Fine, Unknown))
    if arguments.json:
        print(json.dumps({"findings": list(map(vars, findings)), "fine": fine, "unknown": unknown}))
    else:
        _show(findings, fine, unknown)
    return int(bool(findings))


def _show(findings: list[Finding], fine: list[str], unknown: list[str]) -> None:
    for finding in findings:
        print(wrapped(f"{finding.problem} [{finding.id}]"))
        print(wrapped(finding.evidence, "  Evidence: "))
        text, *commands = finding.remedy.split("\n")
        print(wrapped(text, "  Remedy:   "))
        print("".join(f"    {escaped(command)}\n" for command in commands))  # each whole, to be pasted
    for text in unknown:
        print(wrapped(text, "Unchecked: "))
    if fine:
        print(plain(f"Fine: {'; '.join(fine)}."))  # one line, for monitoring


def _examine(submit_host: str | None) -> Verdicts:
    try:
        config = read_config()
    except Failure as failure:
        remedy = "Mend it before anyone runs condor_reconfig, which would end HTCondor's daemons."
        yield Finding("bad-config", "condor_config cannot be read", str(failure), remedy)
        return
    yield from checks.for_host(gather(HOST, config, submit_host))
