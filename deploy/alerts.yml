# Example alerts for Prometheus. They expect one cluster's servers in the job "troupe"; see docs/monitoring.md.
groups:
  - name: troupe-control-plane
    rules:
      - alert: TroupeServerDown
        expr: up{job="troupe"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped: it is down, it has had no quorum since it started, or the token has expired."
      - alert: TroupeNoLeader
        expr: absent(troupe_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No server leads. Tasks run on, but none is started or replaced. Bring back a majority of the servers."
      - alert: TroupeServerCutOff
        expr: troupe_has_leader == 0 and on () max(troupe_leader) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not reach the leader."
      - alert: TroupeLeaderFlapping
        expr: sum(increase(troupe_leader_terms_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "The lead has changed often. Look at the servers' disks and the network between them."
      - alert: TroupeCommitsSlow
        expr: histogram_quantile(0.99, rate(troupe_commit_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One commit in a hundred on {{ $labels.instance }} takes {{ $value | humanizeDuration }} or more."
      - alert: TroupeStoreFilling
        expr: troupe_store_bytes / troupe_store_quota_bytes > 0.7
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.instance }} is at {{ $value | humanizePercentage }} of its quota, where writes stop."
      - alert: TroupeSheddingRequests
        expr: rate(troupe_requests_total{outcome="shed"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has more requests than it can take, and turns some away."
      - alert: TroupeActorRestarting
        expr: increase(troupe_actor_restarts_total[10m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "An actor of the kind {{ $labels.kind }} keeps failing on {{ $labels.instance }}. See its log, and troupe tree."
      - alert: TroupeMailboxBacklog
        expr: troupe_mailbox_deepest_messages > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An actor of the kind {{ $labels.kind }} on {{ $labels.instance }} is {{ $value }} messages behind."
      - alert: TroupeSchedulerSilent
        expr: troupe_scheduler_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The leader's scheduler does not answer. See troupe tree."
      - alert: TroupePlansWaiting
        expr: rate(troupe_plan_wait_seconds_sum[5m]) / rate(troupe_plan_wait_seconds_count[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Plans wait {{ $value | humanizeDuration }} for the arbiter."

  # Only the leader reports these. max and sum drop its name, so that an election starts no alert afresh.
  - name: troupe-work
    rules:
      - alert: TroupeNodesUnreachable
        expr: max(troupe_nodes{state="unreachable"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes do not answer. See troupe nodes."
      - alert: TroupeServicesDegraded
        expr: max(troupe_services_degraded) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} services have fewer healthy tasks than they ask for. See troupe status -A, and troupe why."
      - alert: TroupeJobsFailed
        expr: max(troupe_services{kind="job", state="failed"}) > 0
        for: 1m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} jobs have failed. See troupe status -A, and rerun or remove them."
      - alert: TroupeTasksFailing
        expr: sum(rate(troupe_tasks_ended_total{state="failed"}[5m])) * 60 > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} tasks fail each minute. See troupe events -A."
      - alert: TroupeMemoryNearlyAllocated
        expr: max(troupe_memory_allocated_bytes / troupe_memory_capacity_bytes) > 0.9
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Tasks hold {{ $value | humanizePercentage }} of the nodes' memory, so those of a lost node may not fit."
