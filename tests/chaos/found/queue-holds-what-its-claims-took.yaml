about: What a claim takes beyond its least counts as held by its queue, which then waits its turn for a promise.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      properties: {muster.backfill: easy}
      queues:
      - {name: a}
      - {name: b}
steps:
- nodes:
  - id: g4
    capacity: {example.com/nic: 4}
    devices:
    - name: nic-1
      kind: example.com/nic
      claimable: true
      tags: [fast-nic]
- apps:
  - {id: job29, queue: root.b}
- asks:
  - key: k30
    app: job29
    resources: {example.com/nic: 1}
    claims:
    - {tag: fast-nic}
- apps:
  - {id: job37, queue: root.a}
  - {id: job38, queue: root.a}
- asks:
  - key: k39
    app: job37
    resources: {example.com/nic: 1}
    claims:
    - {tag: fast-nic}
  - key: k40
    app: job38
    resources: {example.com/nic: 2}
- apps:
  - {id: job41, queue: root.b}
- asks:
  - key: k42
    app: job41
    resources: {example.com/nic: 1}
    claims:
    - {tag: fast-nic}
- {remove_app: job29}
