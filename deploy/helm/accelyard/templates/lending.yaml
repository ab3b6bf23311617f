{{- if .Values.lending.enabled }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: accelyard.io
spec:
  selectors:
    - cel:
        expression: device.driver == "accelyard.io"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: accelyard-agent
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: accelyard-agent
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [get, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get]
  # For a recall that is told to evict, and for a pod that was given a card after it had gone home.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: accelyard-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: accelyard-agent
subjects:
  - kind: ServiceAccount
    name: accelyard-agent
    namespace: {{ .Release.Namespace | quote }}
---
# A role cannot tell one driver's slices from another's, or one node's from another's.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: accelyard-agent
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceslices]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:accelyard-agent"
  variables:
    - name: slice
      expression: 'request.operation == "DELETE" ? oldObject : object'
    # A pod's token names its node. One from a Secret names none.
    - name: nodes
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
  validations:
    - expression: variables.slice.spec.driver == "accelyard.io"
      message: Accelyard's agent may change only the slices of the driver accelyard.io.
    - expression: variables.nodes.all(node, node == variables.slice.spec.?nodeName.orValue(""))
      message: Accelyard's agent may change only the slices of its own node.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: accelyard-agent
spec:
  policyName: accelyard-agent
  validationActions: [Deny]
{{- if .Values.lending.token }}
---
{{ include "accelyard.token" (list . "accelyard-agent") }}
{{- end }}
{{- else if .Values.lending.token }}
{{- fail "lending.token needs lending.enabled." }}
{{- end }}
