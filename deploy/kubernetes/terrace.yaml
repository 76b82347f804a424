# Three nodes under TLS and logins, for Kubernetes 1.31 or later. docs/install.md makes the secret terrace-certs.
apiVersion: v1
kind: Service
metadata:
  name: terrace
  labels: {app.kubernetes.io/name: terrace}
spec:
  clusterIP: None
  # The founders must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: terrace}
  ports:
    - {name: kafka, port: 9092}
    - {name: http, port: 9680}
    - {name: peer, port: 3181}
    - {name: etcd-client, port: 2379}
    - {name: etcd-peer, port: 2380}
---
# Where clients bootstrap, and where the CLI and the console are served.
apiVersion: v1
kind: Service
metadata:
  name: terrace-bootstrap
  labels: {app.kubernetes.io/name: terrace}
spec:
  selector: {app.kubernetes.io/name: terrace}
  # A console session is known to one node.
  sessionAffinity: ClientIP
  ports:
    - {name: kafka, port: 9092}
    - {name: http, port: 9680}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: terrace
spec:
  # Writes need two of a ledger's three bookies, and etcd a majority.
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: terrace}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: terrace
  labels: {app.kubernetes.io/name: terrace}
spec:
  serviceName: terrace
  replicas: 3
  ordinals: {start: 1} # A pod's number is its node's ID.
  podManagementPolicy: Parallel # No founder is ready alone.
  minReadySeconds: 30 # A bookie is given what it missed before the next one restarts.
  selector:
    matchLabels: {app.kubernetes.io/name: terrace}
  template:
    metadata:
      labels: {app.kubernetes.io/name: terrace}
    spec:
      terminationGracePeriodSeconds: 60 # A node hands its partitions over before it exits.
      automountServiceAccountToken: false
      enableServiceLinks: false # Their variables would begin with TERRACE_ too.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: terrace}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: terrace}
      containers:
        - name: terrace
          image: terrace # Built from the Dockerfile, and pushed to a registry of yours.
          args: [serve]
          # The settings are variables, so that `terrace doctor` in the pod has them too.
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: TERRACE_NODE_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - {name: DOMAIN, value: "terrace.$(POD_NAMESPACE).svc"}
            - {name: TERRACE_META_CLUSTER, value: "1=terrace-1.$(DOMAIN):2380,2=terrace-2.$(DOMAIN):2380,3=terrace-3.$(DOMAIN):2380"}
            - {name: TERRACE_KAFKA_ADVERTISE, value: "terrace-$(TERRACE_NODE_ID).$(DOMAIN):9092"}
            - {name: TERRACE_PEER_ADVERTISE, value: "terrace-$(TERRACE_NODE_ID).$(DOMAIN):3181"}
            - {name: TERRACE_KAFKA_ADDR, value: "0.0.0.0:9092"}
            - {name: TERRACE_HTTP_ADDR, value: "0.0.0.0:9680"}
            - {name: TERRACE_PEER_ADDR, value: "0.0.0.0:3181"}
            - {name: TERRACE_META_ADDR, value: "0.0.0.0:2380"}
            - {name: TERRACE_CERTS_DIR, value: "/etc/terrace/certs/$(TERRACE_NODE_ID)"}
            # Each is below its mount point, where a fresh file system has lost+found.
            - {name: TERRACE_DATA_DIR, value: /var/lib/terrace/data/node}
            - {name: TERRACE_JOURNAL_DIR, value: /var/lib/terrace/journal/node}
            - {name: TERRACE_LEDGER_DIR, value: /var/lib/terrace/ledgers/node}
            - {name: TERRACE_MEMORY_LIMIT, value: 2GiB}
          envFrom:
            - secretRef: {name: terrace-s3, optional: true} # A store's AWS_* credentials.
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: http, containerPort: 9680}
            - {name: peer, containerPort: 3181}
            - {name: etcd-client, containerPort: 2379}
            - {name: etcd-peer, containerPort: 2380}
          startupProbe:
            httpGet: {path: /healthz, port: 9680, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          # Not /readyz: a restart does not help a node that waits for its cluster.
          livenessProbe:
            httpGet: {path: /healthz, port: 9680, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 9680, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/terrace/data}
            - {name: journal, mountPath: /var/lib/terrace/journal}
            - {name: ledgers, mountPath: /var/lib/terrace/ledgers}
            # With no subPath, so that a renewed certificate reaches the running node.
            - {name: certs, mountPath: /etc/terrace/certs, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: certs
          secret:
            secretName: terrace-certs
            defaultMode: 288 # 0440
            items:
              - {key: ca.crt, path: 1/ca.crt}
              - {key: 1.crt, path: 1/tls.crt}
              - {key: 1.key, path: 1/tls.key}
              - {key: ca.crt, path: 2/ca.crt}
              - {key: 2.crt, path: 2/tls.crt}
              - {key: 2.key, path: 2/tls.key}
              - {key: ca.crt, path: 3/ca.crt}
              - {key: 3.crt, path: 3/tls.crt}
              - {key: 3.key, path: 3/tls.key}
  # Add storageClassName to each. The journal and etcd want the lowest latency, and the ledgers space.
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 10Gi}}
    - metadata: {name: journal}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 20Gi}}
    - metadata: {name: ledgers}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 200Gi}}
