{{- with .Values.httpRoute }}
{{- if .enabled }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "taskraft.metadata" (list $ "mcp" "") | nindent 2 }}
spec:
  parentRefs: {{ toJson .parentRefs }}
  {{- with .hostnames }}
  hostnames: {{ toJson . }}
  {{- end }}
  rules:
    - matches:
        - path: {type: PathPrefix, value: /mcp}
        - path: {type: PathPrefix, value: /.well-known/oauth-protected-resource}
      # None: a stream lasts as long as its task.
      timeouts: {request: 0s}
      backendRefs:
        - {name: {{ include "taskraft.fullname" $ }}, port: 7700}
{{- end }}
{{- end }}
