# A Job with a sidecar that no profile knows. A mesh's proxy needs no annotation.
apiVersion: batch/v1
kind: Job
metadata:
  name: example
spec:
  template:
    metadata:
      annotations:
        lastcall.dev/sidecars: helper
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "2"]
        - name: helper # never exits by itself
          image: busybox:1.37
          command: [sleep, infinity]
