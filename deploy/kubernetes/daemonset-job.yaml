# A fixed job with one worker in each pod, which uses its node's daemon from daemonset.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: workers
spec:
  completionMode: Indexed
  completions: 2 # The same as parallelism and WORLD_SIZE.
  parallelism: 2
  # The loss of one pod fails them all, and all start again.
  backoffLimitPerIndex: 3
  maxFailedIndexes: 0
  podReplacementPolicy: Failed # Never two pods with the same rank.
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false # A Service named gradkv would set GRADKV_* variables.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001 # The daemon's, or its socket refuses this pod.
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: train
          image: trainer # Yours: the gradkv image with train.py.
          command: [python, train.py]
          env:
            - name: GRADKV_JOB
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
            - name: RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - {name: WORLD_SIZE, value: "2"}
            - {name: GRADKV_CONNECT_TIMEOUT, value: "900"} # Pods may start minutes apart.
          resources:
            requests: {cpu: "1"}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: socket, mountPath: /tmp/gradkv-10001, readOnly: true} # The default address.
      volumes:
        - {name: tmp, emptyDir: {}}
        # The pod waits until the daemon has made this.
        - {name: socket, hostPath: {path: /dev/shm/gradkv-10001, type: Directory}}
