about: >-
  A placeholder's release, reported again, changes nothing.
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
  - release: [ph-1, ph-1]
  - release: [ph-1]
    expect: {ask ph-2: allocated n, queue root.a: {vcore: 1000}}
  - wait: 61
  - {confirm: all, fault: acks-doubled}
  - deliver: true
    expect: {queue root: gone}
  - settle: true
  - finish: true
