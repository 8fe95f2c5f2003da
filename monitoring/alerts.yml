# Prometheus alerts for htcondor-corebench. Name this file under `rule_files` in prometheus.yml.
groups:
  - name: corebench
    rules:
      - alert: CoreBenchDead
        expr: corebench_up == 0 or (corebench_up and time() - corebench_heartbeat_timestamp_seconds > 900)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The CPU benchmark's daemon is not running on {{ $labels.instance }}."
          description: "Its scores are no longer renewed. Run `condor_corebench doctor` there."

      - alert: CoreBenchFailed
        expr: corebench_status{status="failed"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "CPU measurements keep failing on {{ $labels.instance }}."
          description: "`condor_corebench status` there gives the cause."

      - alert: CoreBenchUnhealthy
        expr: corebench_healthy == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has CPUs that are slow, offline or give wrong answers."
          description: "`condor_corebench status` there names the CPUs."

      # The daemon judges the age, by the node's own COREBENCH_MAX_AGE.
      - alert: CoreBenchOldResult
        expr: corebench_status{status="stale"} == 1 and ignoring (status) corebench_up == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The newest CPU result on {{ $labels.instance }} is too old."
          description: "The daemon runs, but cannot measure. `condor_corebench status` there says why."

      # Machines are alike if their model, method, threads and offered CPUs are.
      - alert: CoreBenchSlowerThanModel
        expr: |
          corebench_score{model!=""}
            / on (model, method, threads, cpus) group_left ()
            (
              quantile by (model, method, threads, cpus) (0.5, corebench_score)
              and count by (model, method, threads, cpus) (corebench_score) >= 3
            )
          < 0.87
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is more than 13 % slower than the other machines of its model."
          description: "`condor_corebench trend` there shows since when."
