# The queues of debugging.yaml, with room in root.research for one more small job.
partitions:
  - name: default
    queues:
      - name: root
        submitacl: '*'
        queues:
          - name: research
            resources: {guaranteed: {nvidia.com/gpu: 14}, max: {nvidia.com/gpu: 14}}
            properties: {muster.gang.admission: atomic}
          - name: batch
