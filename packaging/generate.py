"""Prints a packaged file that is made from the code, so that the two cannot differ."""

import argparse
import sys

from corebench import __version__
from corebench.cli import main
from corebench.condor import knobs, snippets

COMMAND = f"/usr/bin/{main.PROGRAM}"


def roff(text):
    escaped = text.replace("\\", "\\e").replace("-", "\\-").replace("`", "'")
    return "\n".join(f"\\&{line}" if line else ".sp" for line in map(str.strip, escaped.splitlines()))


def man_page():
    parser = main.build_parser(list(main.COMMANDS))
    yield f'.TH CONDOR_COREBENCH 1 "" "htcondor-corebench {__version__}"'
    yield f".SH NAME\n{main.PROGRAM} \\- per-core CPU benchmark for HTCondor workers"
    yield f".SH SYNOPSIS\n.B {main.PROGRAM}\n.I COMMAND\n.RI [ OPTIONS ]"
    yield ".SH COMMANDS"
    [commands] = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    for name, command in commands.choices.items():
        yield f".SS {name}\n{roff(command.description)}"
        for action in command._actions[1:]:
            call = " ".join([*action.option_strings, action.metavar or ""])
            yield f".TP\n.B {roff(call)}\n{roff(action.help)}"
    yield ".SH CONFIGURATION\nSet these in condor_config, then run condor_reconfig."
    for knob in knobs.KNOBS:
        yield f".TP\n.B {knob.name}\n{roff(f'{knob.allowed}; default {knob.default}')}"
    yield f".SH EXIT STATUS\n{roff(main.EXIT_STATUS)}"
    yield ".SH SEE ALSO\n.BR condor_status (1)\nand /usr/share/doc/htcondor\\-corebench."


FILES = {
    "version": lambda: __version__,
    "man": lambda: "\n".join(man_page()),
    "startd.conf": lambda: snippets.startd_snippet(COMMAND),
    "schedd.conf": lambda: snippets.schedd_snippet(COMMAND),
    "slots.cpf": lambda: snippets.SLOTS,
    "jobs.cpf": lambda: snippets.JOBS,
}

if __name__ == "__main__":
    print(FILES[sys.argv[1]]().rstrip())
