about: An older job that a younger one passes within a limit is promised a start, though the younger is first in line.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - name: a
        limits:
        - groups: [dev]
          maxresources: {vcore: 3}
      properties: {muster.backfill: smallest, muster.backfill.patience: 20s}
steps:
- nodes:
  - id: n2
    capacity: {vcore: 6}
- apps:
  - id: job2
    queue: root.a
    user: bob
    groups: [dev]
    time_limit: 30.0
- asks:
  - key: k4
    app: job2
    resources: {vcore: 1}
    count: 2
- apps:
  - {id: job5, queue: root.a, user: bob, time_limit: 30.0}
- asks:
  - key: ph7
    app: job5
    resources: {vcore: 1}
    count: 2
- {wait: 31.0}
- asks:
  - key: ph3-2
    app: job2
    resources: {vcore: 1}
