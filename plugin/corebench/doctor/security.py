"""Whether our cron jobs lack a credential, and whether the startd refuses claims. Pure."""

from __future__ import annotations

import re
import shlex
from fnmatch import fnmatch

from corebench import Failure
from corebench.doctor.facts import Denial, Facts
from corebench.doctor.verdicts import RECONFIG, Finding, Fine, Unknown, Verdicts, advice, setting

KEY = "corebench"
SETTLED_S = 3600  # a host that is still refused tries again sooner than this


def tokens(facts: Facts) -> Verdicts:
    if isinstance(facts.locked_out, Failure):
        yield Unknown(f"whether our cron jobs need a token: {facts.locked_out}")
        return
    lost = {
        "schedd": "the updater cannot set MinDecile, and jobs with +BenchmarkJob stay idle",
        "startd": "new scores reach the collector only at the next UPDATE_INTERVAL",
        "startd-read": "the daemon can neither repair KFlops nor publish an imported HEPScore23",
    }
    folder = shlex.quote(str(facts.token_dir))
    prepare = f"install -d -o {facts.user} -m 700 {shlex.quote(str(facts.token_dir.parent))} {folder}"
    store = f"| install -o {facts.user} -m 600 /dev/stdin {folder}/{KEY}"
    evidence = (
        f"Cron jobs run as {facts.user}, without the credentials of HTCondor's own daemons. As a result, "
    )
    if here := [text for name, text in lost.items() if name in facts.locked_out]:
        # Editing other users' jobs takes a queue superuser. The startd asks for no name in particular.
        identity = f"{'condor' if 'schedd' in facts.locked_out else KEY}@{facts.config.trust_domain}"
        key = shlex.quote(str(facts.config.key_dir / KEY))
        yield Finding(
            "no-token",
            "Our cron jobs need a token",
            f"{evidence}{'; '.join(here)}.",
            advice(
                "Make a token that allows only WRITE, signed with a new key that only this host knows. "
                f"No other host accepts it. ALLOW_WRITE must include {identity}, as it does by default.",
                f"test -s {key} || (umask 077; head -c 48 /dev/urandom | base64 > {key})",
                prepare,
                f"condor_token_create -key {KEY} -identity {shlex.quote(identity)} -authz WRITE {store}",
                RECONFIG,
            ),
        )
    if "collector" in facts.locked_out:
        yield Finding(
            "no-collector-token",
            "The updater needs a token to read the collector",
            f"{evidence}it cannot learn the machines' scores.",
            advice(
                "Ask the collector for a token that allows only READ:",
                prepare,
                f"condor_token_fetch -type collector -authz READ {store}-read",
            ),
        )


def refusals(facts: Facts) -> Verdicts:
    if isinstance(facts.denials, Failure):
        yield Unknown(f"refused submit hosts: {facts.denials}")
        return
    host = (facts.submit_host or "").lower()
    denials = [
        denial
        for denial in facts.denials
        if (not host or any(host in (name, name.partition(".")[0]) for name in denial.names))
        and not _is_mended(denial, facts)
    ]
    yield from (_refused(denial, facts) for denial in denials)
    if host and not denials:
        test = f"condor_ping -type STARTD -name {facts.hardware.partition('|')[0]} DAEMON"
        yield Unknown(f"{host}: the StartLog has no refusal of it. To try, run `{test}` as root on that host")
    elif not denials:
        yield Fine("no refused claims in the StartLog")


def _is_mended(denial: Denial, facts: Facts) -> bool:
    """A reconfig or a restart is no evidence by itself."""
    clients = frozenset() if isinstance(facts.startd, Failure) else facts.startd.clients
    if denial.accepted_since and (denial.names & clients or denial.age_s > SETTLED_S):
        return True
    allow, deny = (facts.sources.get(f"{side}_{denial.level}") for side in ("ALLOW", "DENY"))
    return (
        denial.reconfigured_since
        and bool(allow and lists(allow.value, denial))
        and not (deny and lists(deny.value, denial))
    )


def lists(entries: str, denial: Denial) -> bool:
    """Whether a value of ALLOW_* or DENY_* names the user on that host. Network masks are not followed."""
    for entry in re.findall(r"[^,\s]+", entries.lower()):
        user, _, host = (
            entry.partition("/") if "/" in entry else (entry, "", "*") if "@" in entry else ("*", "", entry)
        )
        if fnmatch(denial.user.lower(), user) and any(fnmatch(name, host) for name in denial.names):
            return True
    return False


def _refused(denial: Denial, facts: Facts) -> Finding:
    level, problem = denial.level, f"The startd refuses claims from {denial.host}"
    evidence = f"The StartLog denies {level} access to {denial.user}: {denial.reason}."
    if denial.user.lower().endswith(("@unmapped", "unauthenticated user")):
        remedy = advice(
            "That host did not authenticate, so the startd cannot know who it is. Leave the lists of allowed "
            "users as they are. Have the startd demand authentication; if the host then fails at it, its "
            "SchedLog says why, and it needs a credential that this pool accepts, such as a token.",
            setting(facts.config, f"STARTD.SEC_{level}_AUTHENTICATION = REQUIRED"),
            RECONFIG,
        )
        return Finding("refused", problem, evidence, remedy)
    allow, deny = (facts.sources.get(f"{side}_{level}") for side in ("ALLOW", "DENY"))
    if rule := deny if deny and lists(deny.value, denial) else allow:
        evidence += f" {rule.name} is {rule.value}, as set in {rule.place}."
    remedy = (
        f"That host authenticates as {denial.user}, which this startd's policy does not accept. If it is a "
        "submit host of yours, either it has the wrong credential or that setting is a mistake. Find out "
        "which before you change either. The jobs' requirements are not to blame."
    )
    return Finding("refused", problem, evidence, remedy)
