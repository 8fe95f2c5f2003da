"""Print formats for the -pr option of condor_status, condor_q and condor_history."""

from __future__ import annotations

from corebench.condor import attributes, efficiency

SLOTS = f"""\
# condor_status -pr FILE
SELECT
  Name AS Name WIDTH -28
  Cpus AS Cpus WIDTH 4 OR ?
  (100.0 * {attributes.EFFICIENCY}) AS "  Eff%" WIDTH 6 PRINTF "%.1f" OR ?
  {attributes.SCORE} AS " Score" WIDTH 6 PRINTF "%.1f" OR ?
  {attributes.PEAK_SCORE} AS "  Peak" WIDTH 6 PRINTF "%.1f" OR ?
  {attributes.STATUS} AS Status WIDTH -11 PRINTF "%s" OR ?
  {attributes.HEALTHY} AS Healthy WIDTH -7 OR ?
SUMMARY NONE
"""

JOBS = f"""\
# condor_q -pr FILE, or condor_history -pr FILE
SELECT
  strcat(ClusterId, ".", ProcId) AS ID WIDTH -12 PRINTF "%s"
  Owner AS OWNER WIDTH -14 PRINTF "%s" OR ?
  JobStatus AS ST WIDTH 2 PRINTAS JOB_STATUS
  {efficiency.CPUS} AS CPUS WIDTH 4 OR ?
  ({efficiency.USED_S} / 3600.0) AS "    CPU_H" WIDTH 9 PRINTF "%.2f" OR ?
  ({efficiency.WALL_S} / 3600.0) AS "   WALL_H" WIDTH 9 PRINTF "%.2f" OR ?
  (100.0 * {efficiency.OF_JOB}) AS "   EFF%" WIDTH 7 PRINTF "%.1f" OR ?
SUMMARY NONE
"""

FORMATS = {"slots": SLOTS, "jobs": JOBS}
