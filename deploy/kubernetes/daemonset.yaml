# One daemon on each node, for all jobs of user 10001, as in daemonset-job.yaml. It needs etcd.yaml.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gradkv
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gradkv}
  updateStrategy: {type: OnDelete} # Replacing a daemon ends the fixed jobs that use it.
  template:
    metadata:
      labels: {app.kubernetes.io/name: gradkv, gradkv-etcd: client}
    spec:
      # On SIGTERM, the daemon hands its elastic jobs over at their next step.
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
        - name: daemon
          image: gradkv
          command:
            - gradkv
            - serve
            - --etcd=gradkv-etcd-0.gradkv-etcd:2379,gradkv-etcd-1.gradkv-etcd:2379,gradkv-etcd-2.gradkv-etcd:2379
            - --listen=[$(POD_IP)]:7700
            - --metrics=[$(POD_IP)]:7701
            - --token-file=/etc/gradkv/token
            - --read-token-file=/etc/gradkv/read-token  # For Prometheus and evaluators.
            - --log-format=json
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: grpc, containerPort: 7700}
            - {name: metrics, containerPort: 7701}
          # These cannot do TLS. With --tls-cert, make them tcpSocket probes.
          readinessProbe: {grpc: {port: 7700}, timeoutSeconds: 5}
          livenessProbe: {grpc: {port: 7700}, timeoutSeconds: 5, failureThreshold: 6}
          resources:
            requests: {cpu: "1"}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: token, mountPath: /etc/gradkv, readOnly: true}
            - {name: sockets, mountPath: /tmp}
      volumes:
        - {name: token, secret: {secretName: gradkv, defaultMode: 0440}}
        # A folder that Kubernetes made would be root's. In this one the daemon can make its own,
        # and nothing clears out old files.
        - {name: sockets, hostPath: {path: /dev/shm, type: Directory}}
