about: >-
  Placeholders that are reported at a start with no log count towards the gang, which goes on.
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
  - apps: [{id: job, queue: root.a, gang: {total: {vcore: 2}, style: Hard, timeout: 60}}]
  - asks: [{key: ph, count: 2, app: job, resources: {vcore: 1}, task_group: w, placeholder: true}]
  - restart: true
    fault: log-lost
    expect: {app job: Running}
  - asks: [{key: real, count: 2, app: job, resources: {vcore: 1}, task_group: w}]
  - confirm: all
    expect: {app job asks: {allocated: 2}, ask real-1: allocated n, ask real-2: allocated n}
  - settle: true
  - finish: true
