{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $server := $agent.server }}
{{- if and (not $server) .Values.server.enabled }}
{{- $server = printf "%s://accelyard.%s.svc:6666" (lower .Values.server.scheme) .Release.Namespace }}
{{- end }}
# Each of these runs the host's program of its name, among the host's files and libraries.
apiVersion: v1
kind: ConfigMap
metadata:
  name: accelyard-host-tools
  namespace: {{ .Release.Namespace | quote }}
data:
  {{- range $agent.hostTools }}
  {{ quote . }}: |
    #!/bin/sh
    PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
    exec nsenter --target 1 --mount -- {{ . }} "$@"
  {{- else }} {}
  {{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: accelyard-agent
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: accelyard-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: accelyard-agent
    spec:
      {{- if .Values.lending.enabled }}
      serviceAccountName: accelyard-agent
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      priorityClassName: system-node-critical
      enableServiceLinks: false
      imagePullSecrets: {{ include "accelyard.pullSecrets" . }}
      nodeSelector: {{ toJson $agent.nodeSelector }}
      tolerations: {{ toJson $agent.tolerations }}
      # It must see every guest and program that has a card open, and the host's name and NICs.
      hostPID: true
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: agent
          image: {{ include "accelyard.image" . }}
          args:
            - agent
            - --config-file=/etc/accelyard/agent.conf
            - --state-dir=/var/lib/accelyard-agent
            - --join-token-file=/etc/accelyard/join-token
            - {{ required "Without server.enabled, set agent.server to the server's URL." $server | printf "--server=%s" | quote }}
          env:
            - name: PATH
              value: /opt/host-tools:/opt/accelyard/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
            # The pod does not know the host's users, so it cannot vouch for them.
            - {name: OS_AGENT__LOCAL_SOCKET, value: "false"}
            {{- if .Values.lending.enabled }}
            - name: OS_LENDING__CLUSTER
              value: {{ required "Set agent.cluster to this cluster's name in the server's [kubernetes] clusters." $agent.cluster | quote }}
            - name: OS_LENDING__NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: OS_LENDING__KUBELET_DIR, value: {{ quote $agent.kubeletDir }} }
            - {name: OS_LENDING__CDI_DIR, value: {{ quote $agent.cdiDir }} }
            {{- end }}
          resources: {{ toJson $agent.resources }}
          securityContext:
            privileged: true
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/accelyard, readOnly: true}
            - {name: tools, mountPath: /opt/host-tools, readOnly: true}
            - {name: state, mountPath: /var/lib/accelyard-agent}
            - {name: scratch, mountPath: /tmp}
            - {name: sys, mountPath: /sys}
            - {name: dev, mountPath: /dev}
            - {name: udev, mountPath: /run/udev, readOnly: true}
            - {name: nova, mountPath: /etc/nova, readOnly: true}
            {{- if .Values.lending.enabled }}
            # The kubelet is told the socket's path, so it is the same in the pod as on the host.
            - {name: plugins, mountPath: {{ printf "%s/plugins" $agent.kubeletDir | quote }} }
            - {name: registry, mountPath: {{ printf "%s/plugins_registry" $agent.kubeletDir | quote }} }
            - {name: cdi, mountPath: {{ quote $agent.cdiDir }} }
            {{- end }}
      volumes:
        - name: config
          secret: {secretName: {{ quote $agent.secret }}, defaultMode: 0400}
        - name: tools
          configMap: {name: accelyard-host-tools, defaultMode: 0555}
        # The agent's credential and its journal of loans must outlast the pod.
        - name: state
          hostPath: {path: /var/lib/accelyard-agent, type: DirectoryOrCreate}
        # The host's tools must find the files that the agent names to them.
        - name: scratch
          hostPath: {path: /tmp, type: Directory}
        - name: sys
          hostPath: {path: /sys, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        # It says what is on each drive.
        - name: udev
          hostPath: {path: /run/udev, type: DirectoryOrCreate}
        - name: nova
          hostPath: {path: /etc/nova, type: DirectoryOrCreate}
        {{- if .Values.lending.enabled }}
        - name: plugins
          hostPath: {path: {{ printf "%s/plugins" $agent.kubeletDir | quote }}, type: Directory}
        - name: registry
          hostPath: {path: {{ printf "%s/plugins_registry" $agent.kubeletDir | quote }}, type: Directory}
        - name: cdi
          hostPath: {path: {{ quote $agent.cdiDir }}, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
