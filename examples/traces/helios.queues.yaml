# The two tenants of the Helios excerpt, each held to the size of its own pool: 20 and 2 nodes of 8 GPUs.
partitions:
  - name: default
    nodesortpolicy:
      type: binpacking
      resourceweights: {nvidia.com/gpu: 1}
    queues:
      - name: root
        submitacl: "*"
        properties:
          muster.gang.admission: atomic
          muster.backfill: easy
        queues:
          - name: vcvgl
            resources:
              max: {nvidia.com/gpu: 160}
          - name: vcvly
            resources:
              max: {nvidia.com/gpu: 16}
