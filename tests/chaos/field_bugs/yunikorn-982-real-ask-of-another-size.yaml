about: >-
  A smaller real ask frees the difference. A larger one cannot take its placeholder's room, which is given up.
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
  - nodes: [{id: n, capacity: {vcore: 8}}]
  - apps: [{id: job, queue: root.a, gang: {total: {vcore: 8}, style: Hard, timeout: 60}}]
  - asks: [{key: ph-s, app: job, resources: {vcore: 4}, task_group: s, placeholder: true}, {key: ph-l, app: job, resources: {vcore: 4}, task_group: l, placeholder: true}]
  - asks: [{key: small, app: job, resources: {vcore: 3}, task_group: s}]
  - confirm: all
    expect: {ask small: allocated n, queue root.a: {vcore: 7000}}
  - asks: [{key: large, app: job, resources: {vcore: 6}, task_group: l}]
    expect: {ask ph-l: releasing TIMEOUT}
  - confirm: all
    expect: {ask large: pending, queue root.a: {vcore: 3000}}
  - settle: true
  - finish: true
