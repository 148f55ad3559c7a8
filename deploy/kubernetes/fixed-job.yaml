# A fixed job with `gradkv launch` in each pod. Pod 0 is the coordinator, so it needs no etcd.
apiVersion: v1
kind: Service
metadata:
  name: fixed
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: fixed}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fixed
spec:
  completionMode: Indexed
  completions: 2 # The same as parallelism and --hosts.
  parallelism: 2
  # The loss of one pod fails them all, and all start again.
  backoffLimitPerIndex: 3
  maxFailedIndexes: 0
  podReplacementPolicy: Failed # Never two pods with the same ranks.
  template:
    spec:
      subdomain: fixed
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false # A Service named gradkv would set GRADKV_* variables.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: train
          image: trainer # Yours: the gradkv image with train.py.
          command:
            - gradkv
            - launch
            - --coordinator=fixed-0.fixed:7700
            - --listen=[$(POD_IP)]:7700
            - --token-file=/etc/gradkv/token
            - --memory-limit=2GiB # The rest of the container's is for the workers.
            - --hosts=2
            - --host-rank=$(JOB_COMPLETION_INDEX)
            - --workers=2
            - --
            - python
            - train.py
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: GRADKV_CONNECT_TIMEOUT, value: "900"} # Pods may start minutes apart.
          # These cannot do TLS. With --tls-cert, make them tcpSocket probes.
          readinessProbe: {grpc: {port: 7700}, timeoutSeconds: 5}
          livenessProbe: {grpc: {port: 7700}, timeoutSeconds: 5, failureThreshold: 6}
          resources:
            requests: {cpu: "2"}
            limits: {memory: 8Gi} # For GPUs, add nvidia.com/gpu: one for each worker.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: token, mountPath: /etc/gradkv, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: token, secret: {secretName: gradkv, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
