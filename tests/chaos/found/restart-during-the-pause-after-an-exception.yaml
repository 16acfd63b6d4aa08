about: A restart does not cut short the pause that follows an exception.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: b}
steps:
- nodes:
  - id: n14
    capacity: {nvidia.com/gpu: 2}
- apps:
  - id: job15
    queue: root.b
    gang:
      total: {}
      timeout: 60.0
- asks:
  - key: ph16
    app: job15
    resources: {nvidia.com/gpu: 2}
    task_group: w
    placeholder: true
- {wait: 65.0, fault: exception, at: 1}
- {restart: true}
