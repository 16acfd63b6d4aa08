about: >-
  A victim that asks again at once does not take the room that it was evicted from.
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
            - {name: b, resources: {guaranteed: {vcore: 6}}}
steps:
  - nodes: [{id: n, capacity: {vcore: 6}}]
  - apps: [{id: idle, queue: root.a}, {id: tenant, queue: root.b}]
  - asks: [{key: t, count: 5, app: tenant, resources: {vcore: 1}}, {key: v, app: idle, resources: {vcore: 1}}]
  - asks: [{key: more, app: tenant, resources: {vcore: 1}}]
  - wait: 31
    expect: {ask v: releasing PREEMPTED_BY_SCHEDULER}
  - asks: [{key: v-again, app: idle, resources: {vcore: 1}}]
  - confirm: all
  - wait: 100
    expect: {ask more: allocated n, ask v-again: pending}
  - settle: true
  - finish: true
