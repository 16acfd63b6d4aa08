about: >
  In a stateaware queue, a victim that is requeued must not take back the room that its preemptor has claimed.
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
        - name: y
          properties: {application.sort.policy: stateaware, muster.preemption.within: priority}
      properties: {muster.gang.timeout: requeue}
steps:
- nodes:
  - id: n3
    capacity: {vcore: 8}
- apps:
  - id: job22
    queue: root.p.y
    gang:
      total: {}
      timeout: 20.0
- asks:
  - key: ph23
    app: job22
    resources: {vcore: 3}
    task_group: d
    placeholder: true
  - key: ph24
    app: job22
    resources: {vcore: 1}
    task_group: s
    placeholder: true
- apps:
  - {id: job35, queue: root.p.y, gang: {total: {}, timeout: never}}
- asks:
  - key: ph36
    app: job35
    resources: {vcore: 3}
    task_group: d
    placeholder: true
- asks:
  - key: ph37
    app: job35
    resources: {vcore: 2}
    priority: 5
- {settle: true}
