# Three members of etcd, for elastic-job.yaml and daemonset.yaml.
apiVersion: v1
kind: Service
metadata:
  name: gradkv-etcd
spec:
  clusterIP: None
  publishNotReadyAddresses: true # No member is ready before it has found another.
  selector: {app.kubernetes.io/name: gradkv-etcd}
---
# This etcd asks for no credentials, and daemons show their token to any address that it lists.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gradkv-etcd
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gradkv-etcd}
  ingress:
    - from: [{podSelector: {matchLabels: {gradkv-etcd: client}}}]
      ports: [{port: 2379}]
    - from: [{podSelector: {matchLabels: {app.kubernetes.io/name: gradkv-etcd}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gradkv-etcd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: gradkv-etcd}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gradkv-etcd
spec:
  serviceName: gradkv-etcd
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: gradkv-etcd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gradkv-etcd}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # A Service named etcd would set ETCD_* variables.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: gradkv-etcd}
      containers:
        - name: etcd
          image: gradkv-etcd
          command:
            - etcd
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls=http://0.0.0.0:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --advertise-client-urls=http://$(POD_NAME).gradkv-etcd:2379
            - --initial-advertise-peer-urls=http://$(POD_NAME).gradkv-etcd:2380
            - "--initial-cluster=\
              gradkv-etcd-0=http://gradkv-etcd-0.gradkv-etcd:2380,\
              gradkv-etcd-1=http://gradkv-etcd-1.gradkv-etcd:2380,\
              gradkv-etcd-2=http://gradkv-etcd-2.gradkv-etcd:2380"
            - --auto-compaction-retention=1h # gradkv never compacts.
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          readinessProbe: {httpGet: {path: /health, port: 2379}, timeoutSeconds: 5}
          # Not /health, which fails on every member when the quorum is lost.
          livenessProbe: {tcpSocket: {port: 2379}, timeoutSeconds: 5, failureThreshold: 6}
          resources:
            requests: {cpu: 100m}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
