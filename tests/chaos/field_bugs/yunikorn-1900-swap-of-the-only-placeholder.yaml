about: >-
  An application is Running through the swap of its only placeholder, and for as long as the real ask runs.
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
  - nodes: [{id: n, capacity: {vcore: 4}}]
  - apps: [{id: job, queue: root.a, gang: {total: {vcore: 1}, style: Hard, timeout: 600}}]
  - asks: [{key: ph, app: job, resources: {vcore: 1}, task_group: w, placeholder: true}]
  - asks: [{key: real, app: job, resources: {vcore: 1}, task_group: w}]
  - wait: 40
    expect: {app job: Running}
  - confirm: all
  - wait: 700
    expect: {app job: Running, ask real: allocated n}
  - settle: true
  - finish: true
