about: After a failed write, a try at preemption still comes at its own time, ahead of a later timer.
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
        - name: x
          resources:
            guaranteed: {vcore: '6'}
          properties: {preemption.delay: 5s}
        - name: y
          resources:
            guaranteed: {vcore: '6'}
steps:
- nodes:
  - id: n6
    capacity: {vcore: '6'}
- apps:
  - {id: job1, queue: root.a}
- asks:
  - key: k3
    app: job1
    resources: {vcore: '2'}
    count: 5
- apps:
  - {id: job18, queue: root.p.y}
- asks:
  - key: k19
    app: job18
    resources: {vcore: '1'}
- {wait: 31.0}
- apps:
  - id: job20
    queue: root.p.x
    gang:
      total: {}
      timeout: 10.0
- asks:
  - key: ph22
    app: job20
    resources: {vcore: '1'}
    count: 3
    task_group: w
    placeholder: true
- {confirm: all}
- {jump: 45.0, fault: disk-full}
