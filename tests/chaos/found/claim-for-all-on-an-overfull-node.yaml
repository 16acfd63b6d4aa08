about: A claim for all of a node's devices took it past its capacity, which reported work had eaten into.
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
steps:
- nodes:
  - id: g4
    capacity: {example.com/nic: 4, nvidia.com/gpu: 2}
    devices:
    - gpu-0
    - gpu-1
    - name: nic-1
      kind: example.com/nic
      claimable: true
      tags: [fast-nic]
    - name: nic-2
      kind: example.com/nic
      claimable: true
      tags: [fast-nic]
    - name: nic-3
      kind: example.com/nic
      claimable: true
      tags: [fast-nic]
- apps:
  - {id: job13}
  - {id: job14}
- asks:
  - key: k15
    app: job13
    resources: {example.com/nic: 1}
    claims:
    - - {tag: fast-nic}
- apps:
  - {id: job19}
- asks:
  - key: k21
    app: job19
    resources: {example.com/nic: 1}
    claims:
    - {tag: fast-nic, all: true}
    claimed: {example.com/nic: 1}
- asks:
  - key: k23
    app: job14
    resources: {example.com/nic: 2}
    node: g4
- {remove_app: job13}
