about: A prediction does not count on a later promise giving way to a firm one if it starts before the overrun can be seen.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: ann
      properties: {muster.gang.admission: atomic, muster.backfill: easy}
      queues:
      - name: a
        properties: {muster.backfill: smallest, muster.backfill.patience: 1m}
      - {name: b}
      - name: c
        properties: {muster.backfill: smallest}
      - {name: d}
steps:
- nodes:
  - {id: n, capacity: {vcore: 10}}
- apps:
  - {id: teaches, queue: root.c, user: ann, time_limit: 3600}
- asks:
  - {key: teaches, app: teaches, resources: {vcore: 1}}
- wait: 100
- release: [teaches]
- remove_app: teaches
- apps:
  - {id: long, queue: root.b, user: ann, time_limit: 260}
- asks:
  - {key: long, app: long, resources: {vcore: 6}}
- apps:
  - {id: short, queue: root.b, user: ann, time_limit: 160}
- asks:
  - {key: short, app: short, resources: {vcore: 2}}
- apps:
  - {id: firm, queue: root.a, user: ann, time_limit: 7200}
- asks:
  - {key: firm, app: firm, resources: {vcore: 6}}
- wait: 60
- apps:
  - {id: later, queue: root.d, user: ann, time_limit: 7200}
- asks:
  - {key: later, app: later, resources: {vcore: 3}}
- apps:
  - {id: outruns, queue: root.c, user: ann, time_limit: 3600}
- asks:
  - {key: outruns, app: outruns, resources: {vcore: 2}}
- {finish: true}
