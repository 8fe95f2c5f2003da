"""A site's history, simulated: models of known speed, uneven job mixes, and evictions."""

import math
import random

SPEEDS = {"Old": 1.0, "Middle": 1.3, "New": 1.9, "Rare": 1.55}


def history(seed, sets=60, suiting=0.04, scores=SPEEDS):
    """Each set of jobs has its own length, scatter, favourite models, and liking for each model's design."""
    chance, cluster = random.Random(seed), 0
    for number in range(sets):
        shares = [share * chance.expovariate(1) for share in (4, 3, 3, 1)]
        # Long jobs lean to the new machines, so comparing the models' mean times would mislead.
        work_s = 3000 * chance.lognormvariate(shares[2] / sum(shares), 0.7)
        liking = {model: chance.lognormvariate(0, suiting) for model in SPEEDS}
        scatter, is_dag = chance.uniform(0.03, 0.4), number % 5 == 0
        for proc in range(round(5 + chance.expovariate(1 / 60))):
            cluster += is_dag or not proc
            left_s, runs, resumes = work_s * chance.lognormvariate(0, scatter), [], number % 2
            while True:
                [model] = chance.choices(list(SPEEDS), shares)
                speed = SPEEDS[model] * liking[model]
                runs.append(min(left_s / speed, chance.expovariate(1 / 30_000)))
                if runs[-1] == left_s / speed:
                    break
                left_s -= runs[-1] * speed * resumes
            failed = chance.random() < 0.03
            cpu_s = float(math.ceil(runs[-1] * (chance.random() if failed else 1)))
            yield {
                "ClusterId": cluster,
                "ProcId": 0 if is_dag else proc,
                "Owner": f"secret{number % 7}",
                "LastRemoteHost": "slot1@secret",
                **({"JobBatchName": f"secret {number}"} if is_dag else {}),
                "JobStatus": 4,
                "ExitCode": int(failed),
                "NumJobStarts": len(runs),
                "RequestCpus": 1,
                "RemoteUserCpu": cpu_s,
                "CumulativeRemoteUserCpu": cpu_s + sum(runs[:-1]),
                "LastRemoteWallClockTime": cpu_s + 60,
                "RemoteWallClockTime": cpu_s + 60 + sum(runs[:-1]),
                "MachineAttrCoreBenchModel0": model,
                "MachineAttrCoreBenchMethod0": "cb3",
                "MachineAttrCoreBenchScore0": 40 * scores[model] * chance.lognormvariate(0, 0.02),
                "MachineAttrKFlops0": 4_500_000 if model == "Middle" else 1_500_000,
            }
