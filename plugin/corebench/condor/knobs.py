"""Our condor_config knobs: each one's default and range, and how typed text becomes a value."""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corebench.text import UNITS_S

PREFIX = "COREBENCH_"
MIN_INTERVAL_S, MAX_INTERVAL_S = 5, 7 * 86400
MAX_CHARS = 4096


class Stock(str, enum.Enum):
    REPAIR = "repair"
    REPLACE = "replace"
    LEAVE = "leave"


@dataclass(frozen=True)
class Knobs:
    state_dir: Path
    interval: int
    max_age: float  # inf for never
    stock: Stock
    publish_hepscore: bool
    metrics_file: Path | None


@dataclass(frozen=True)
class Knob:
    name: str
    default: str
    allowed: str
    parse: Callable[[str], Any]  # raises ValueError


def number(text: str) -> float:
    """A number or plain arithmetic, which condor_config hands over unevaluated."""
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", text):
        return float(text)  # releases of the ClassAd parser disagree about 010
    # The parser would silently stop at the comma of 1,5 and read 5K as 5.
    misread = re.search(r"[0-9.] +[0-9.]|(?<![0-9.])0[0-9]", text)
    if misread or not re.fullmatch(r"[-+*/(). 0-9]{1,200}", text):
        raise ValueError(text)
    import classad2

    try:
        value = classad2.ExprTree(text).eval()
    except Exception as error:  # its class differs between releases
        raise ValueError(text) from error
    if type(value) not in (int, float):
        raise ValueError(text)
    return float(value)


def _interval(text: str) -> int:
    amount = text.lower().rstrip("smhd")
    unit = text.lower()[len(amount) :]
    seconds = number(amount.strip()) * UNITS_S.get(unit or "s", 0)
    if not MIN_INTERVAL_S <= seconds <= MAX_INTERVAL_S:
        raise ValueError(text)
    return round(seconds)


def _max_age(text: str) -> float:
    return math.inf if text.lower() == "never" else _interval(text)


def _boolean(text: str) -> bool:
    for value, words in ((True, ("true", "1", "yes", "on")), (False, ("false", "0", "no", "off"))):
        if text.lower() in words:
            return value
    raise ValueError(text)


def _directory(text: str) -> Path:
    if not text.startswith("/") or not text.isprintable():
        raise ValueError(text)
    return Path(text)


def _metrics_file(text: str) -> Path | None:
    if text.lower() == "none":
        return None
    if not text.endswith(".prom"):  # node_exporter reads no other, and a slip must not replace another file
        raise ValueError(text)
    return _directory(text)


KNOBS = (
    Knob("COREBENCH_STATE_DIR", "$(LOCAL_DIR)/lib/condor/corebench", "an absolute path", _directory),
    Knob("COREBENCH_INTERVAL", "900", f"{MIN_INTERVAL_S} to {MAX_INTERVAL_S} seconds", _interval),
    Knob("COREBENCH_MAX_AGE", "1h", f"{MIN_INTERVAL_S} to {MAX_INTERVAL_S} seconds, or never", _max_age),
    Knob("COREBENCH_STOCK", Stock.REPAIR.value, "repair, replace or leave", lambda text: Stock(text.lower())),
    Knob("COREBENCH_PUBLISH_HEPSCORE", "false", "true or false", _boolean),
    Knob("COREBENCH_METRICS_FILE", "none", "an absolute path that ends in .prom, or none", _metrics_file),
)


def tidy(text: str) -> str:
    """HTCondor keeps quotes and a trailing comment as part of a value; nobody means that."""
    text = re.split(r"\s#", text, maxsplit=1)[0].strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def parse(settings: Mapping[str, str], local_dir: Path) -> tuple[Knobs, list[str]]:
    """Takes every setting under our prefix. A bad one gets its default and one line that says why."""
    values, problems = {}, []
    for knob in KNOBS:
        default = knob.default.replace("$(LOCAL_DIR)", str(local_dir))
        text = tidy(settings.get(knob.name, "")) or default
        try:
            if len(text) > MAX_CHARS:
                raise ValueError(text)
            value = knob.parse(text)
        except ValueError:
            problems.append(f"{knob.name} = {text[:60]!r} is not {knob.allowed}; using {default}")
            value = knob.parse(default)
        values[knob.name.removeprefix(PREFIX).lower()] = value
    if not tidy(
        settings.get("COREBENCH_MAX_AGE", "")
    ):  # whoever asks for rare rounds does not want hourly ones
        values["max_age"] = max(values["max_age"], values["interval"])
    names = [knob.name for knob in KNOBS]
    for name in sorted(settings.keys() - set(names)):
        import difflib

        guess = difflib.get_close_matches(name, names, 1, 0.8)
        problems.append(f"{name[:60]} is not a knob" + (f"; did you mean {guess[0]}?" if guess else ""))
    return Knobs(**values), problems
