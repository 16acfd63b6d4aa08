about: A gang that is requeued at each timeout does not evict the same work each time round.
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
          guaranteed: {vcore: '4'}
      - name: p
        queues:
        - {name: x}
      properties: {muster.gang.timeout: requeue, muster.backfill: predicted}
steps:
- nodes:
  - id: n1
    capacity: {vcore: '6'}
- apps:
  - {id: job17, queue: root.p.x, time_limit: 100.0}
- asks:
  - key: k18
    app: job17
    resources: {vcore: '1'}
- apps:
  - {id: job19, queue: root.p.x}
- asks:
  - key: k20
    app: job19
    resources: {vcore: '1'}
    count: 3
- apps:
  - id: job21
    queue: root.a
    gang:
      total: {}
      timeout: 10.0
- asks:
  - key: ph22
    app: job21
    resources: {vcore: '1'}
  - key: ph23
    app: job21
    resources: {vcore: '3'}
    priority: 5
    task_group: w
    placeholder: true
- {settle: true}
