# All that the server needs of a cluster: to list and watch five kinds of object.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: accelyard-reader
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: accelyard-reader
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims, devicetaintrules]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: accelyard-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: accelyard-reader
subjects:
  - kind: ServiceAccount
    name: accelyard-reader
    namespace: {{ .Release.Namespace | quote }}
{{- if .Values.reader.token }}
---
{{ include "accelyard.token" (list . "accelyard-reader") }}
{{- end }}
