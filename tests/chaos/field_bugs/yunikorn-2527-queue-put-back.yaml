about: >-
  A queue that one reload removes and the next restores is not deleted later.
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
            - {name: b}
steps:
  - nodes: [{id: n, capacity: {vcore: 2}}]
  - apps: [{id: old, queue: root.a}]
  - config:
      partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [{name: b}]}]}]
  - config:
      partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [{name: a}, {name: b}]}]}]
  - remove_app: old
  - wait: 60
  - apps: [{id: new, queue: root.a}]
    expect: {app new queue: root.a}
  - settle: true
  - finish: true
