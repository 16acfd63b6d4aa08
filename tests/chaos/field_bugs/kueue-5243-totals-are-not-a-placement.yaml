about: >-
  Enough could be evicted in all, but no one node can be cleared, so nothing is.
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
            - {name: b, resources: {guaranteed: {gpu: 4}}}
steps:
  - nodes: [{id: n, count: 2, capacity: {gpu: 4}}]
  - apps: [{id: job, queue: root.a}, {id: owed, queue: root.b}]
  - asks:
      - {key: high-a, count: 2, app: job, resources: {gpu: 1}, priority: 10, node: n-1}
      - {key: high-b, count: 2, app: job, resources: {gpu: 1}, priority: 10, node: n-2}
      - {key: low-a, count: 2, app: job, resources: {gpu: 1}, node: n-1}
      - {key: low-b, count: 2, app: job, resources: {gpu: 1}, node: n-2}
  - asks: [{key: whole, app: owed, resources: {gpu: 4}, priority: 5}]
  - wait: 100
    expect: {app job asks: {allocated: 8}, ask whole: pending, queue root.b: gone}
  - settle: true
  - finish: true
