import time
from types import SimpleNamespace

import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench.condor.ads import references
from corebench.condor.policy import clauses
from corebench.condor.snippets import HEALTH_CLAUSE
from corebench.doctor import security
from corebench.doctor.facts import Inspection, Source, blockers, recent_denials
from corebench.doctor.verdicts import Finding, Fine
from tests.commands import corebench_json

SLOT = classad2.ClassAd(
    "[CoreBenchScore = 50; CoreBenchMips = undefined; Cpus = 1; Fast = Cpus > 0 && CoreBenchScore > 80; "
    "Site = [Cpus = 2]; 'odd name' = 1; Wanted = TARGET.Cpus > 1]"
)
EXPRESSIONS = st.recursive(
    st.sampled_from(["true", "false", '"a && (" =?= "?"', "1 =?= 1", "1 =!= 1"]),
    lambda inner: st.tuples(
        st.sampled_from(["{} && {}", "({}) && ({})", "{} || {}", "({} ? {} : false)", "!({})", "({})"]),
        inner,
        inner,
    ).map(lambda parts: parts[0].format(*parts[1:])),
)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("'odd name' > TARGET.'another one'", {"odd name", "another one"}),
        ("x.y + MY.a.b + TARGET.Kinds[0].Score", {"x", "a", "kinds"}),
        ('[inner = 1; other = inner + Outer].other + size("a b")', {"outer"}),
    ],
)
def test_what_an_expression_refers_to(text, names):
    assert {name for _, name in references(classad2.ExprTree(text))} == names


@given(EXPRESSIONS)
def test_an_expression_is_true_when_all_its_clauses_are(text):
    assert all(classad2.ExprTree(clause).eval() for clause in clauses(text)) == classad2.ExprTree(text).eval()


@pytest.mark.parametrize(
    ("start", "blamed"),
    [
        ('(Cpus > 0 && (CoreBenchScore > 80)) && TARGET.Owner =?= "a"', ["CoreBenchScore > 80"]),
        ("Fast", ["CoreBenchScore > 80"]),
        ("MY.CoreBenchScore > 40 && MY.CoreBenchScore > 60", ["MY.CoreBenchScore > 60"]),
        ("CoreBenchMips > 1 && CoreBenchScor > 1", ["CoreBenchMips > 1", "CoreBenchScor > 1"]),
        (
            "CoreBenchScore > 80 || Site.Cpus > 9 || 'odd name' > 9",
            ["CoreBenchScore > 80 || Site.Cpus > 9 || 'odd name' > 9"],
        ),
        ("CoreBenchScore > 80 || Job.Cpus > 9", []),
        ("CoreBenchScore > 80 || Wanted", []),
        ('CoreBenchScore > 80 || "TARGET.x" == ""', ['CoreBenchScore > 80 || "TARGET.x" == ""']),
        ("CoreBenchScore > 40 && Cpus > 99", []),
        ("CoreBenchScore > TARGET.Wanted", []),
        ("WantFast =?= true || CoreBenchScore > 80", []),
    ],
)
def test_only_clauses_that_no_job_can_satisfy_are_blamed_on_us(start, blamed):
    assert [blocker.clause for blocker in blockers(classad2, SLOT, start)] == blamed


@pytest.mark.parametrize(
    ("ad", "starts"),
    [
        ("", True),
        ('CoreBenchHealthy = true; CoreBenchStatus = "ok"', True),
        ('CoreBenchHealthy = false; CoreBenchStatus = "ok"', False),
        ('CoreBenchHealthy = false; CoreBenchStatus = "stale"', True),
    ],
)
def test_the_start_clause_fails_open(ad, starts):
    assert classad2.ExprTree(HEALTH_CLAUSE).eval(classad2.ClassAd(f"[{ad}]")) is starts


def denied(host="192.0.2.7", command="REQUEST_CLAIM", age_s=60, user="condor@pool"):
    when = time.strftime("%m/%d/%y %H:%M:%S", time.localtime(time.time() - age_s))
    return (
        f"{when} PERMISSION DENIED to {user} from host {host} for command 442 ({command}), "
        "access level DAEMON: reason: no matching ALLOW entry; "
        f"identifiers used for this host: {host},AP.example, hostname size = 1\n"
    )


def test_only_recent_refused_claims_count():
    log = denied("late", age_s=10**6) + denied("tool", "DC_RECONFIG") + 3 * denied()
    [denial] = recent_denials(log, time.time())
    assert (denial.names, denial.level, denial.reason) == (
        {"192.0.2.7", "ap.example"},
        "DAEMON",
        "no matching ALLOW entry",
    )


RECONFIGURED, ACCEPTED = "01/01/27 00:00:00 Got SIGHUP.  Re-reading\n", "slot1_1: Request accepted.\n"


@pytest.mark.parametrize(
    ("log", "allowed", "clients", "stands"),
    [
        (denied() + RECONFIGURED, "nobody@nowhere", [], True),
        (denied() + RECONFIGURED, "x, condor@*/*.example", [], False),
        (denied(), "condor@*", [], True),
        (denied() + ACCEPTED, "", ["other"], True),
        (denied() + ACCEPTED, "", ["ap.example"], False),
        (denied(age_s=7200) + ACCEPTED, "", [], False),
    ],
    ids=["a bare reconfig", "mended", "not yet in force", "another host got in", "it got in", "long ago"],
)
def test_a_refusal_stands_until_something_shows_it_mended(log, allowed, clients, stands):
    facts = SimpleNamespace(
        denials=recent_denials(log, time.time()),
        submit_host=None,
        startd=Inspection({}, (), frozenset(clients)),
        sources={"ALLOW_DAEMON": Source("STARTD.ALLOW_DAEMON", allowed, "a file, line 3")},
    )
    assert list(map(type, security.refusals(facts))) == [Finding if stands else Fine]


@pytest.mark.parametrize(
    ("config", "ids"), [("not a setting", ["bad-config"]), ("", ["not-registered", "no-startd"])]
)
def test_without_a_pool(tmp_path, config, ids):
    (path := tmp_path / "condor_config").write_text(f"LOCAL_DIR = {tmp_path}\n{config}\n")
    found = corebench_json("doctor", status=1, env={"CONDOR_CONFIG": str(path)})
    assert [finding["id"] for finding in found["findings"]] == ids
