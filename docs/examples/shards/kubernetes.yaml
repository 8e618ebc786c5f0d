# Runs a manifest in four shares. Name an image that holds the dispatcher and /checks/checks.toml.
#
#   kubectl apply -f kubernetes.yaml
#   kubectl logs --selector job-name=checks --tail=-1 | dispatcher report    # when it has ended
apiVersion: batch/v1
kind: Job
metadata:
  name: checks
spec:
  completionMode: Indexed
  completions: 4 # The same number as after the slash below.
  parallelism: 4
  # A share with a problem exits non-zero, which must neither repeat it nor stop the others.
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: share
          image: your-checks-image
          # Kubernetes counts from 0, and --shard from 1.
          command: ["sh", "-c", "exec dispatcher batch /checks/checks.toml --shard $((JOB_COMPLETION_INDEX + 1))/4"]
