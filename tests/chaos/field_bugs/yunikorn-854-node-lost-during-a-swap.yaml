about: >-
  A swap that loses its shared node starts over. One that loses only the placeholder's node is completed.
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
  - nodes: [{id: n, count: 3, capacity: {vcore: 2}}]
  - apps: [{id: job, queue: root.a, gang: {total: {vcore: 2}, style: Hard, timeout: 600}}]
  - asks:
      - {key: ph-a, app: job, resources: {vcore: 1}, task_group: a, placeholder: true, node: n-1}
      - {key: ph-b, app: job, resources: {vcore: 1}, task_group: b, placeholder: true, node: n-2}
  - asks:
      - {key: same, app: job, resources: {vcore: 1}, task_group: a}
      - {key: elsewhere, app: job, resources: {vcore: 1}, task_group: b, required_node: n-3}
    expect: {ask ph-a: releasing PLACEHOLDER_REPLACED, ask ph-b: releasing PLACEHOLDER_REPLACED}
  - remove_node: n-2
    expect: {ask ph-b: gone, ask elsewhere: allocated n-3}
  - remove_node: n-1
    expect: {ask ph-a: gone, ask same: allocated n-3, queue root.a: {vcore: 2000}}
  - settle: true
  - finish: true
