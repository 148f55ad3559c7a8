# An elastic job with `gradkv launch` in each pod. It needs etcd.yaml, and outlives any pod.
apiVersion: batch/v1
kind: Job
metadata:
  name: elastic
spec:
  # This can be changed while it runs. With no `completions`, no pod is replaced once one has
  # finished: it would start the job afresh.
  parallelism: 2
  podFailurePolicy:
    rules:
      - action: Ignore # Preemption and eviction do not count as failures.
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      labels: {gradkv-etcd: client}
    spec:
      restartPolicy: Never
      # On SIGTERM, `launch` hands over at the next step. This must be longer than a step.
      terminationGracePeriodSeconds: 120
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
          command: # With no shell in front, which would keep the signal to itself.
            - gradkv
            - launch
            - --elastic
            - --job=$(JOB_NAME)
            - --cluster=$(JOB_NAME)
            - --etcd=gradkv-etcd-0.gradkv-etcd:2379,gradkv-etcd-1.gradkv-etcd:2379,gradkv-etcd-2.gradkv-etcd:2379
            - --listen=[$(POD_IP)]:7700
            - --token-file=/etc/gradkv/token
            - --memory-limit=2GiB # The rest of the container's is for the workers.
            - --workers=2
            - --
            - python
            - train.py
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: JOB_NAME
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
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
