about: Backfill looks again at the moment when a time limit runs out beside work that is overdue already.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: a}
      - name: b
        resources:
          max: {vcore: '9'}
        properties: {muster.backfill: predicted}
      - name: p
        queues:
        - name: y
          properties: {muster.backfill: predicted}
steps:
- nodes:
  - id: n4
    capacity: {vcore: '4', nvidia.com/gpu: '4'}
  - id: n6
    capacity: {vcore: '4', nvidia.com/gpu: '2'}
- apps:
  - {id: job1, queue: root.a}
- asks:
  - key: k2
    app: job1
    resources: {vcore: '2', nvidia.com/gpu: '1'}
    count: 5
- nodes:
  - id: n5
    capacity: {nvidia.com/gpu: '4'}
- apps:
  - {id: job9, queue: root.b, time_limit: 100.0}
- asks:
  - key: ph10
    app: job9
    resources: {vcore: '3'}
    task_group: w
    placeholder: true
- apps:
  - {id: job11, queue: root.p.y, time_limit: 100.0}
- asks:
  - key: k12
    app: job11
    resources: {vcore: '1', nvidia.com/gpu: '2'}
    count: 5
- asks:
  - key: k14
    app: job9
    resources: {vcore: '3'}
    task_group: w
- asks:
  - key: k18
    app: job9
    resources: {vcore: '3'}
    task_group: w
- asks:
  - key: k21
    app: job11
    resources: {vcore: '4'}
- release: [k12-1, k12-3]
- nodes:
  - id: n32
    capacity: {vcore: '8', nvidia.com/gpu: '4'}
- return_asks: [k12-2]
- {restart: true, down: 100.0}
- {settle: true}
