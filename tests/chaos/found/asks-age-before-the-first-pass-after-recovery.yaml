about: An ask that grew old enough to reserve since the last logged turn may do so in the first pass after recovery.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: a}
    placementrules:
    - {name: fixed, value: root.a}
    nodesortpolicy: {type: binpacking}
steps:
- nodes:
  - id: n4
    capacity: {vcore: 8, nvidia.com/gpu: 8}
  - id: n5
    capacity: {vcore: 4, nvidia.com/gpu: 2}
    attributes: {rack: r1}
- apps:
  - {id: job1}
- asks:
  - key: k2
    app: job1
    resources: {vcore: 1, nvidia.com/gpu: 2}
    count: 5
  - key: k3
    app: job1
    resources: {vcore: 2}
    count: 5
    node_selector: {rack: r1}
- apps:
  - {id: job8}
- asks:
  - key: ph9
    app: job8
    resources: {nvidia.com/gpu: 1}
- {wait: 3.0}
- apps:
  - {id: job10}
- apps:
  - {id: job12}
- asks:
  - key: k11
    app: job10
    resources: {vcore: 1, nvidia.com/gpu: 1}
    count: 3
    required_node: n4
- release: [k2-3]
- asks:
  - key: ph13
    app: job12
    resources: {vcore: 2}
    count: 3
    priority: 5
- {wait: 31.0}
- confirm: [k2-4]
  fault: disk-full
