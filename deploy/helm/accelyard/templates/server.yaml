{{- if .Values.server.enabled }}
# The servers share one PostgreSQL or MariaDB database.
# The pods speak TLS, with certificates from one authority that they keep in the database.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: accelyard
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: {{ .Values.server.replicas }}
  # An old pod stops only once a new one is ready.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: accelyard
  template:
    metadata:
      labels:
        app.kubernetes.io/name: accelyard
    spec:
      serviceAccountName: accelyard-reader
      enableServiceLinks: false
      imagePullSecrets: {{ include "accelyard.pullSecrets" . }}
      nodeSelector: {{ toJson .Values.server.nodeSelector }}
      tolerations: {{ toJson .Values.server.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10666
        runAsGroup: 10666
        fsGroup: 10666
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: accelyard
      containers:
        - name: server
          image: {{ include "accelyard.image" . }}
          args: [serve, --config-file, /etc/accelyard/accelyard.conf]
          env:
            # A key that must exist: on the default, SQLite, each pod would hand out every card.
            - name: OS_DATABASE__CONNECTION
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.server.secret | quote }}
                  key: database-url
          ports:
            - name: api
              containerPort: 6666
            - name: dashboard
              containerPort: 6680
          # Ten minutes, which is how long a server waits for another's schema upgrade.
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ .Values.server.scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ .Values.server.scheme }} }
            timeoutSeconds: 6
          # Not /healthz: a restart does not repair the database.
          livenessProbe:
            httpGet: {path: /, port: api, scheme: {{ .Values.server.scheme }} }
            timeoutSeconds: 10
            failureThreshold: 6
          # Calls still arrive for a moment after the pod has left the Service.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources: {{ toJson .Values.server.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/accelyard, readOnly: true}
            - {name: state, mountPath: /var/lib/accelyard}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: config
          secret: {secretName: {{ .Values.server.secret | quote }}, defaultMode: 0440}
        - name: state
          emptyDir: {}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: accelyard
  namespace: {{ .Release.Namespace | quote }}
spec:
  type: {{ .Values.server.serviceType }}
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: accelyard
  ports:
    - {name: api, port: 6666, targetPort: api}
    - {name: dashboard, port: 6680, targetPort: dashboard}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: accelyard
  namespace: {{ .Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: accelyard
{{- end }}
