about: >-
  At a timeout each placeholder ends once, and the unplaced one can no longer be scheduled.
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
  - nodes: [{id: n, capacity: {vcore: 2}}]
  - apps: [{id: job, queue: root.a, gang: {total: {vcore: 3}, style: Hard, timeout: 60}}]
  - asks: [{key: ph, count: 3, app: job, resources: {vcore: 1}, task_group: w, placeholder: true}]
  - wait: 61
    expect: {app job asks: {releasing: 2}, ask ph-3: gone, queue root.a: {vcore: 2000}}
  - nodes: [{id: roomy, capacity: {vcore: 8}}]
    expect: {app job asks: {releasing: 2}}
  - confirm: all
    expect: {app job: Failed, queue root: gone}
  - settle: true
  - finish: true
