about: A prediction is logged where the time limit would crowd a promise that has begun, beside a soft one.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - name: a
        resources:
          max: {vcore: 8}
      - name: b
        resources:
          guaranteed: {vcore: 5}
      - name: made
        parent: true
        childtemplate:
          resources:
            guaranteed: {vcore: 4}
          properties: {muster.gang.admission: atomic, muster.backfill: shortest}
      properties: {muster.gang.admission: atomic, muster.backfill: smallest}
    placementrules:
    - {name: provided, create: true}
steps:
- nodes:
  - id: n1
    capacity: {vcore: 2, memory: 6Gi}
  - id: n2
    capacity: {vcore: 8, memory: 6Gi}
- apps:
  - id: job7
    queue: root.a
    gang:
      total: {}
      groups:
      - name: d
        count: 2
        resources: {}
      - name: w
        count: 3
        resources: {}
      on_member_loss: in-place
    time_limit: 100.0
- asks:
  - key: k10
    app: job7
    resources: {vcore: 1, memory: 1Gi}
    count: 2
    task_group: d
  - key: k11
    app: job7
    resources: {vcore: 2, memory: 1Gi}
    count: 3
    task_group: w
- apps:
  - {id: job12, queue: root.a, time_limit: 30.0}
- asks:
  - key: k15
    app: job7
    resources: {vcore: 1}
  - key: k16
    app: job12
    resources: {vcore: 1}
- asks:
  - key: ph13
    app: job12
    resources: {vcore: 1, memory: 2Gi}
    priority: 5
- apps:
  - id: job17
    queue: root.made.two
    gang:
      total: {vcore: 3}
    time_limit: 100.0
- asks:
  - key: k19
    app: job17
    resources: {vcore: 1}
    count: 3
    task_group: w
- asks:
  - key: k20
    app: job12
    resources: {vcore: 2, memory: 2Gi}
  - key: k21
    app: job17
    resources: {vcore: 1, memory: 1Gi}
- apps:
  - id: job22
    queue: root.b
    gang:
      total: {}
- asks:
  - key: ph23
    app: job22
    resources: {vcore: 1, memory: 1Gi}
    count: 3
    task_group: d
    placeholder: true
  - key: ph24
    app: job22
    resources: {vcore: 2, memory: 2Gi}
    task_group: w
    placeholder: true
- {settle: true}
