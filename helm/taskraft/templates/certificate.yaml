{{- with .Values.tls.certManager }}
{{- if .issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "taskraft.metadata" (list $ "node" "") | nindent 2 }}
spec:
  secretName: {{ include "taskraft.tlsSecret" $ }}
  issuerRef: {{ toJson .issuerRef }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  # Nodes show it to each other as clients too.
  usages: [digital signature, server auth, client auth]
  dnsNames:
    - "*.{{ include "taskraft.peerDomain" $ }}"
    - {{ include "taskraft.mcpHost" $ }}
    - {{ include "taskraft.grpcHost" $ }}
    - {{ include "taskraft.opsHost" $ }}
    # For `kubectl port-forward`.
    - localhost
    {{- range .extraDnsNames }}
    - {{ quote . }}
    {{- end }}
{{- end }}
{{- end }}
