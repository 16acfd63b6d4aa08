about: The first member of a direct gang starts the time of its placeholders anew, which moves a promise that waits for them.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: a}
      properties: {muster.backfill: easy}
    placementrules:
    - {name: provided}
    - {name: tag, value: namespace, create: true}
steps:
- nodes:
  - id: n1
    capacity: {vcore: 6}
- apps:
  - {id: job2, queue: root.a}
- asks:
  - key: k3
    app: job2
    resources: {vcore: 1}
- apps:
  - id: job9
    tags: {namespace: one}
    gang:
      total: {}
      direct: true
    time_limit: 2000.0
- apps:
  - id: job14
    tags: {namespace: one}
    time_limit: 100.0
  - {id: job20, queue: root.a}
- asks:
  - key: k21
    app: job14
    resources: {vcore: 3}
  - key: k24
    app: job20
    resources: {vcore: 3}
- asks:
  - key: k11-2
    app: job9
    resources: {vcore: 2}
    task_group: rest
    placeholder: true
- asks:
  - key: k10-later-2
    app: job9
    resources: {vcore: 2}
    task_group: rest
    placeholder: true
    node: n1
- asks:
  - key: k43
    app: job9
    resources: {vcore: 2}
    task_group: rest
- {restart: true, down: 5.0}
- {confirm: all}
