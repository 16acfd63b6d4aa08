about: A dynamic queue that empties at the very moment of a sweep goes at the same time with or without a restart.
checks: true
config:
  partitions:
  - name: default
    queues:
    - {name: root, submitacl: '*'}
    placementrules:
    - {name: provided, create: 'true'}
steps:
- apps:
  - {id: job4, queue: root.gone}
- asks:
  - key: k5
    app: job4
    resources: {vcore: '1'}
- release: [k5]
- {wait: 16.0}
- {wait: 10.0}
- apps:
  - {id: job17, queue: root.made.one}
- {wait: 25.0}
