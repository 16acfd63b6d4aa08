about: A manager that moves an allocation in shadow mode, and hears no answer, does not go on with its old use number.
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
- nodes:
  - id: n1
    capacity: {vcore: 2}
  - id: n3
    capacity: {vcore: 2}
- apps:
  - {id: job1, queue: root.a}
- asks:
  - key: k3
    app: job1
    resources: {vcore: 2}
    count: 5
- {shadow: true}
- asks:
  - key: k3-2
    app: job1
    resources: {vcore: 2}
    node: n1
  fault: crash-after-commit
- return_asks: [k3-2]
