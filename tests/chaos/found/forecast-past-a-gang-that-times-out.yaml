about: >
  What a direct gang's application holds starts to run when the gang times out, and a forecast must end it.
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
      properties: {muster.gang.admission: atomic}
steps:
- nodes:
  - id: n2
    capacity: {vcore: 8}
- {shadow: true}
- apps:
  - id: job2
    queue: root.a
    gang:
      total: {}
      timeout: 20.0
      groups:
      - name: w
        count: 1
        resources: {}
      direct: true
    time_limit: 100.0
- apps:
  - {id: job20, queue: root.b, time_limit: 600.0}
- asks:
  - key: k21
    app: job20
    resources: {vcore: 2}
    count: 5
- asks:
  - key: k22
    app: job2
    resources: {vcore: 2}
- {settle: true}
