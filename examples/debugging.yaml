about: >
  A night on a cluster of sixteen GPUs. A training gang preempts a sweep at 02:00, and still does not start
  until 02:47, because one node does not stop its work. docs/debugging.md finds that out.
config:
  partitions:
    - name: default
      queues:
        - name: root
          submitacl: '*'
          queues:
            - name: research
              resources: {guaranteed: {nvidia.com/gpu: 12}, max: {nvidia.com/gpu: 12}}
              properties: {muster.gang.admission: atomic}
            - name: batch
              resources: {guaranteed: {nvidia.com/gpu: 4}}
steps:
  - nodes: [{id: gpu, count: 4, capacity: {vcore: 32, nvidia.com/gpu: 4}}]
  - apps: [{id: sweep, queue: root.batch, user: bob}]
  - asks: [{key: trial, count: 3, app: sweep, resources: {vcore: 8, nvidia.com/gpu: 4}}]
  - wait: 7200
  - apps: [{id: train, queue: root.research, user: ann, gang: {total: {vcore: 24, nvidia.com/gpu: 12}}}]
  - asks: [{key: hold, count: 3, app: train, resources: {vcore: 8, nvidia.com/gpu: 4}, task_group: w, placeholder: true}]
  - wait: 35
  - confirm: [trial-2]
  - wait: 565
  - apps: [{id: eval, queue: root.research, user: cy}]
  - asks: [{key: score, app: eval, resources: {vcore: 4, nvidia.com/gpu: 2}}]
  - wait: 2220
  - force: [trial-1]
  - asks: [{key: worker, count: 3, app: train, resources: {vcore: 8, nvidia.com/gpu: 4}, task_group: w}]
  - wait: 3
  - confirm: all
  - wait: 11577
  - release: [trial-3]
