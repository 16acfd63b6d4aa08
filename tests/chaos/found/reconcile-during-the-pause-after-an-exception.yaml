about: Reconciling during the pause that follows an exception does not lose the pass that is owed.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - name: p
        queues:
        - name: x
          properties: {muster.backfill: easy}
steps:
- nodes:
  - id: n1
    capacity: {nvidia.com/gpu: '8'}
- apps:
  - {id: job2, queue: root.p.x}
- asks:
  - key: ph3-1
    app: job2
    resources: {nvidia.com/gpu: '2'}
  fault: exception
  at: 1
- {reconcile: true}
