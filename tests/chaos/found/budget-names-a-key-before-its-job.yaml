about: A budget that names a key does not cover the ask that the scheduler later makes under it for a job.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: ann,bob
      queues:
      - name: p
        queues:
        - {name: y}
steps:
- budgets:
  - id: default-z
    allowed: 2
    covers: ['report:0']
- jobs:
  - number: 4
    resources: {vcore: 1}
    name: report
    queue: root.p.y
    user: bob
