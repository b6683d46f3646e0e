apiVersion: batch/v1
kind: Job
metadata:
  name: smoke-test
  annotations:
    argocd.argoproj.io/hook: PostSync
spec:
  backoffLimit: 0
  template:
    metadata:
      annotations:
        sandbox.lockstep/outcome: succeed # or fail
    spec:
      restartPolicy: Never
      containers:
        - name: smoke-test
          image: busybox:1.37
          command: [wget, -q, -O, /dev/null, "http://web"]
