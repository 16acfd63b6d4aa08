about: >-
  A gang stays Accepted while it holds a placeholder, and no longer.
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
  - release: [ph-2]
    expect: {app job: Accepted, ask ph-1: allocated n}
  - release: [ph-1]
    expect: {app job: Completing}
  - settle: true
  - finish: true
