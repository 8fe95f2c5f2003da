"""`make demo`: a real pool with the daemon in it, and what an admin would look at."""

import subprocess

from tests.system.pool import Pool, install, journald


def show(command):
    print(f"\n$ {command}")
    subprocess.run(command, shell=True, check=True)


install()
with journald():
    pool = Pool()
    try:
        print("Starting a pool. This takes a minute, as HTCondor's own benchmarks go first.")
        pool.start().measured()
        show("condor_status -af:h Name KFlops CoreBenchScore CoreBenchCores CoreBenchStatus")
        show("condor_corebench status")
        show("condor_corebench doctor")
        show("condor_corebench pool")
        show("journalctl --no-pager -t condor_corebench -o cat")
    finally:
        pool.stop()
