# One gang from two Jobs. It needs the PodGroup CRD of scheduler-plugins, but not its scheduler or controller.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: solve
spec:
  minMember: 4
  minResources: {cpu: 1600m, memory: 256Mi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: solve-coordinator
spec:
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: solve
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: solve-workers
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: solve
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: 500m, memory: 64Mi}
