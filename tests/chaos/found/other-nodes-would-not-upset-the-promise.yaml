about: >
  A gang that a promise's rules about neighbours keep waiting must be tried again when other work takes a node.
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
      - name: p
        queues:
        - {name: y}
      properties: {muster.gang.admission: atomic, muster.backfill: shortest}
    nodesortpolicy: {type: binpacking}
steps:
- nodes:
  - id: n1
    capacity: {vcore: 4}
  - id: n2
    capacity: {vcore: 6}
    attributes: {host: n2}
  - id: n3
    capacity: {vcore: 8}
    attributes: {rack: r2, host: n3}
  - id: n4
    capacity: {vcore: 8}
    attributes: {rack: r1}
- apps:
  - {id: job3, queue: root.a}
- asks:
  - key: k10
    app: job3
    resources: {vcore: 3}
    pod:
      affinity:
      - topology_key: rack
        labels: {role: db}
- apps:
  - {id: job15, queue: root.a}
  - {id: job17, queue: root.b}
  - {id: job19, queue: root.b}
  - {id: job21, queue: root.b}
- asks:
  - key: k22
    app: job15
    resources: {vcore: 1}
  - key: k23
    app: job17
    resources: {vcore: 3}
  - key: k24
    app: job19
    resources: {vcore: 4}
    pod:
      namespace: a
      labels: {role: db}
  - key: k25
    app: job21
    resources: {vcore: 3}
    priority: 5
- nodes:
  - id: n5
    capacity: {vcore: 6}
    attributes: {rack: r2, host: n5}
- apps:
  - id: job26
    queue: root.p.y
    gang:
      total: {}
      same_label: rack
    time_limit: 2000.0
- apps:
  - {id: job30, queue: root.b}
  - {id: job32, queue: root.b, time_limit: 100.0}
  - {id: job34, queue: root.b, time_limit: 600.0}
- asks:
  - key: ph27
    app: job26
    resources: {vcore: 3}
    task_group: d
    placeholder: true
  - key: ph28
    app: job26
    resources: {vcore: 1}
    count: 2
    task_group: w
    placeholder: true
    pod:
      namespace: b
      labels: {job: job26}
      affinity:
      - topology_key: host
        namespaces: [b]
- asks:
  - key: k37
    app: job30
    resources: {vcore: 3}
  - key: k38
    app: job32
    resources: {vcore: 4}
  - key: k39
    app: job34
    resources: {vcore: 2}
- apps:
  - {id: job41, queue: root.a, time_limit: 600.0}
- asks:
  - key: ph42
    app: job41
    resources: {vcore: 2}
    count: 2
    task_group: d
    pod:
      labels: {role: web}
  - key: ph43
    app: job41
    resources: {vcore: 2}
    task_group: w
- apps:
  - {id: job45, queue: root.a}
  - {id: job47, queue: root.a}
  - {id: job51, queue: root.a}
- asks:
  - key: k52
    app: job45
    resources: {vcore: 4}
    pod:
      namespace: a
      labels: {role: db}
      affinity:
      - topology_key: host
        namespaces: [a]
      spread:
      - topology_key: rack
        labels: {role: db}
        max_skew: 2
  - key: k53
    app: job47
    resources: {vcore: 4}
    pod:
      labels: {job: job47, role: web}
      spread:
      - topology_key: host
        labels: {role: web}
  - key: k55
    app: job51
    resources: {vcore: 1}
- release: [k23, k25]
- apps:
  - id: job56
    queue: root.p.y
    gang:
      total: {}
- asks:
  - key: ph57
    app: job56
    resources: {vcore: 1}
    count: 2
    task_group: d
    placeholder: true
    pod:
      labels: {role: db}
- release: [k37, ph28-1]
- release: [ph42-2]
