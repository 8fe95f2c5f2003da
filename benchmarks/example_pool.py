"""The made-up pool in the README, as ads for `condor_corebench pool --ads - --plot docs/pool.png`."""

import random

from tests import fakes

MODELS = {
    "Simulated 2016 server": (110, 34, 32),
    "Simulated 2019 server": (260, 47, 64),
    "Simulated 2022 server": (380, 63, 128),
    "Simulated 2025 server": (150, 86, 256),
}

chance, ads = random.Random(1), []
for model, (count, score, threads) in MODELS.items():
    sizes = {
        "TotalCpus": threads,
        "DetectedCpus": threads,
        "CoreBenchThreads": threads,
        "CoreBenchCores": threads // 2,
    }
    for _ in range(count):
        speed = chance.gauss(score, 0.035 * score) * (0.7 if chance.random() < 0.008 else 1)
        ads.append(
            fakes.slot(f"node{len(ads):03}.example.org", speed, CoreBenchKinds=[{"Model": model}], **sizes)
        )
print(fakes.long_text(ads))
