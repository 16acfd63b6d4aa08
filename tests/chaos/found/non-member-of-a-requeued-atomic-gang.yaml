about: An ask that is no member of its requeued atomic gang does not preempt, since each timeout would give the room back.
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
        properties: {muster.gang.timeout: requeue}
        queues:
        - name: x
          resources:
            guaranteed: {vcore: 5}
        - name: y
          resources:
            guaranteed: {vcore: 3}
    placementrules:
    - {name: provided}
    - {name: fixed, value: root.a}
steps:
- nodes:
  - id: n1
    capacity: {vcore: 4}
- apps:
  - {id: job19}
- asks:
  - key: k20
    app: job19
    resources: {vcore: 2}
- apps:
  - id: job25
    queue: root.p.x
    gang:
      total: {nvidia.com/gpu: 1}
      timeout: 10.0
      direct: true
      atomic: true
- apps:
  - {id: job13, queue: root.p.y}
- asks:
  - key: k14-2
    app: job13
    resources: {vcore: 1}
  - key: k14-3
    app: job13
    resources: {vcore: 1}
- asks:
  - key: k36
    app: job25
    resources: {vcore: 1}
- {settle: true}
