about: >-
  A gang whose deadline passed while the scheduler was down gets no more placeholders, though there is room now.
partial: true
checks: true
config:
  partitions:
    - name: default
      queues:
        - name: root
          submitacl: '*'
          queues:
            - {name: a}
steps:
  - nodes: [{id: n, capacity: {vcore: 1}}]
  - apps: [{id: job, queue: root.a, gang: {total: {vcore: 2}, style: Hard, timeout: 60}}]
  - asks: [{key: ph, count: 2, app: job, resources: {vcore: 1}, task_group: w, placeholder: true}]
  - nodes: [{id: spare, capacity: {vcore: 1}, drained: true}]
  - restart: true
    down: 100
    expect: {app job: Failing, ask ph-1: releasing TIMEOUT, ask ph-2: gone}
  - undrain: spare
    expect: {app job asks: {releasing: 1}}
  - settle: true
  - finish: true
