{{- define "accelyard.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{- define "accelyard.pullSecrets" -}}
[{{ range .Values.image.pullSecrets }}{name: {{ quote . }} }, {{ end }}]
{{- end }}

{{/* It takes the chart's context and the name of an account, which the Secret also gets. */}}
{{- define "accelyard.token" -}}
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ last . }}
  namespace: {{ (first .).Release.Namespace | quote }}
  annotations:
    kubernetes.io/service-account.name: {{ last . }}
{{- end }}
