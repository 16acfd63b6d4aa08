# Four pods that start together or not at all. The annotation is all that makes them a gang.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations:
        muster/gang: "true"
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: 500m, memory: 64Mi}
