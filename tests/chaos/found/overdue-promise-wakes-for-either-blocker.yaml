about: >
  A job whose time has come waits for an older promise on its node and a younger one on its quota. The older one's start
  must wake it.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: a}
      - name: p
        queues:
        - {name: x}
        - {name: y}
        resources:
          max: {vcore: 3}
      properties: {muster.backfill: easy}
steps:
- nodes:
  - id: n1
    capacity: {vcore: 2}
  - id: n2
    capacity: {vcore: 4, nvidia.com/gpu: 4}
- apps:
  - {id: job2, queue: root.p.y, time_limit: 900.0}
- apps:
  - id: job5
    tags: {application.create.force: 'true'}
    time_limit: 300.0
- asks:
  - key: k6
    app: job5
    resources: {nvidia.com/gpu: 1}
- asks:
  - key: k7
    app: job2
    resources: {vcore: 1}
    count: 2
  - key: k8
    app: job5
    resources: {vcore: 2}
- apps:
  - {id: job10, queue: root.p.x, time_limit: 100.0}
  - {id: job12, queue: root.p.y}
  - {id: job14, queue: root.a}
  - {id: job16, queue: root.a, time_limit: 300.0}
- asks:
  - key: k17
    app: job10
    resources: {vcore: 3}
  - key: k18
    app: job12
    resources: {vcore: 2, nvidia.com/gpu: 1}
  - key: k19
    app: job14
    resources: {vcore: 1}
  - key: k20
    app: job16
    resources: {vcore: 2}
- {jump: 8000.0}
- {finish: true}
