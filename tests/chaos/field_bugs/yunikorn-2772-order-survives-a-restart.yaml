about: >-
  The earlier application stays ahead, even when the log is lost or the later one is reported first.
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
  - apps: [{id: early, queue: root.a}]
  - wait: 1
  - apps: [{id: late, queue: root.a}]
  - asks: [{key: l, app: late, resources: {vcore: 1}}, {key: e, app: early, resources: {vcore: 1}}]
  - {restart: true, fault: reports-reordered}
  - {restart: true, fault: log-lost, down: 5}
  - nodes: [{id: n, capacity: {vcore: 1}}]
    expect: {ask e: allocated n, ask l: pending}
  - settle: true
  - finish: true
