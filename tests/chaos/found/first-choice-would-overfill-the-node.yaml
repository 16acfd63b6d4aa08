about: A claim gets its second choice where the first would overfill a node that reported work has crowded.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: b}
steps:
- nodes:
  - id: n1
    capacity: {example.com/nic: 3}
    devices:
    - name: nic-0
      kind: example.com/nic
      claimable: true
      tags: [fast-nic]
    - name: nic-1
      kind: example.com/nic
      claimable: true
      tags: [nic, fast-nic]
- foreign:
  - key: f5
    node: n1
    resources: {example.com/nic: 2}
- apps:
  - {id: job9, queue: root.b}
- asks:
  - key: k11
    app: job9
    resources: {example.com/nic: 1}
    claims:
    - - {tag: fast-nic, count: 2}
      - {tag: nic}
    claimed: {example.com/nic: 1}
