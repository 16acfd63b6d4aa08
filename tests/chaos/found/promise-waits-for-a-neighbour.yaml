about: >
  A promise that waits for a neighbour on another node to end must keep its own node after a restart.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: a}
      - name: p
        properties: {priority.offset: '5'}
        queues:
        - {name: x, maxapplications: 1}
      - name: made
        parent: true
        childtemplate:
          properties: {muster.backfill: easy}
    placementrules:
    - {name: provided, create: true}
    - {name: fixed, value: root.a}
steps:
- nodes:
  - id: n1
    capacity: {vcore: 4}
    attributes: {rack: r2}
  - id: n2
    capacity: {vcore: 4}
  - id: n3
    capacity: {vcore: 8}
    attributes: {rack: r2}
- apps:
  - {id: job1}
- asks:
  - key: k3
    app: job1
    resources: {vcore: 2}
- {remove_node: n2}
- {remove_node: n3}
- apps:
  - {id: job5, queue: root.made.one, time_limit: 100.0}
- apps:
  - {id: job7, queue: root.p.x, time_limit: 600.0}
- asks:
  - key: ph6
    app: job5
    resources: {vcore: 3}
    count: 2
    task_group: w
- apps:
  - {id: job9, queue: root.b}
- {drain: n1}
- asks:
  - key: k20
    app: job7
    resources: {vcore: 1}
  - key: k21
    app: job5
    resources: {vcore: 1}
- asks:
  - key: k23
    app: job9
    resources: {vcore: 2}
    pod:
      anti_affinity:
      - topology_key: rack
        namespaces: [b]
      spread:
      - {topology_key: rack}
  - key: k24
    app: job7
    resources: {vcore: 1}
    count: 2
    pod: {namespace: b}
- apps:
  - {id: job25, queue: root.p.x, time_limit: 600.0}
- asks:
  - key: k26
    app: job25
    resources: {vcore: 1}
    required_node: n1
- {remove_node: n1}
- asks:
  - key: k3-3
    app: job1
    resources: {vcore: 2}
  - key: k3-5
    app: job1
    resources: {vcore: 2}
  - key: k26-1
    app: job25
    resources: {vcore: 1}
- nodes:
  - id: n1
    capacity: {vcore: 4}
    attributes: {rack: r2}
- asks:
  - key: k27
    app: job1
    resources: {vcore: 4}
    pod: {namespace: b}
- config:
    partitions:
    - name: default
      queues:
      - name: root
        submitacl: '*'
        queues:
        - name: a
          properties: {priority.offset: '-4'}
        - name: b
          properties: {priority.offset: '-4'}
        - name: p
          queues:
          - name: x
            properties: {priority.offset: '5'}
        properties: {application.sort.priority: disabled, muster.backfill: easy}
      placementrules:
      - {name: provided, create: true}
- nodes:
  - id: n3
    capacity: {vcore: 8}
    attributes: {rack: r2}
