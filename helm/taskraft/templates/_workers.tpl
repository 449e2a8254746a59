{{/* Each of these takes a dict of root, name and worker. */}}

{{- define "taskraft.workerEnv" -}}
{{ include "taskraft.clientEnv" (list .root (include "taskraft.workerKey" (list .name .worker))) }}
- {name: TASKRAFT_DRAIN_TIMEOUT, value: "{{ include "taskraft.drainSeconds" . }}s"}
{{- if has .worker.type (list "stdio" "http") }}
# Or two entries that run the same program would be taken for replicas.
- {name: TASKRAFT_NAME, value: {{ quote .name }}}
{{- end }}
{{- end }}

{{- define "taskraft.drainSeconds" -}}
{{ dig "drainSeconds" 25 .worker | int }}
{{- end }}

{{/* The container of the user's image, less its name and command. */}}
{{- define "taskraft.userContainer" -}}
{{- $worker := .worker -}}
{{- /* With a read-only root, npx and uvx need a home that they can write. */ -}}
{{- $env := "- {name: HOME, value: /tmp}" -}}
{{- if ne $worker.type "http" }}{{ $env = printf "%s\n%s" $env (include "taskraft.workerEnv" .) }}{{ end -}}
image: {{ $worker.image | default (include "taskraft.image" .root) | quote }}
imagePullPolicy: {{ $worker.imagePullPolicy | default .root.Values.image.pullPolicy }}
securityContext:
  {{- include "taskraft.overridden" (list .root.Values.securityContext $worker.securityContext) | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  {{- include "taskraft.env" (list $env $worker.env) | nindent 2 }}
{{- range $key := list "envFrom" "resources" }}
{{- with get $worker $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
volumeMounts:
  {{- $paths := list }}
  {{- range $worker.volumeMounts }}
  {{- $paths = append $paths .mountPath }}
  - {{ toJson . }}
  {{- end }}
  {{- if not (has "/tmp" $paths) }}
  - {name: taskraft-tmp, mountPath: /tmp}
  {{- end }}
  {{- include "taskraft.caMount" .root | nindent 2 }}
  {{- if eq $worker.type "stdio" }}
  - {name: taskraft-bridge, mountPath: /taskraft, readOnly: true}
  {{- end }}
{{- end }}

{{/* The only container of a worker's pod that has the admin token. It ends before any of the user's starts. */}}
{{- define "taskraft.registerKey" -}}
- name: register-key
  {{- include "taskraft.briefContainer" .root | nindent 2 }}
  command:
    - sh
    - -ec
    - |
      {{- include "taskraft.awaitQuorum" . | nindent 6 }}
      {{- with .worker.tenant }}
      # It fails if the tenant exists. Any other failure shows in the next command.
      taskraft tenant create -- {{ . }} >/dev/null 2>&1 || true
      {{- end }}
      taskraft key create --worker --import {{- with .worker.tenant }} --tenant={{ . }}{{ end }} --description 'workers.{{ .name }}' >/dev/null
  env:
    {{- include "taskraft.clientEnv" (list .root "admin-token") | nindent 4 }}
    {{- include "taskraft.secretEnv" (list .root "TASKRAFT_IMPORT_TOKEN" (include "taskraft.workerKey" (list .name .worker))) | nindent 4 }}
  {{- with include "taskraft.caMount" .root }}
  volumeMounts:
    {{- . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "taskraft.workerContainers" -}}
{{- $worker := .worker -}}
{{- $bridge := $worker.bridge | default dict -}}
{{- $flags := $bridge.args | default list -}}
initContainers:
  {{- include "taskraft.registerKey" . | nindent 2 }}
  {{- if eq $worker.type "stdio" }}
  - name: copy-bridge
    {{- include "taskraft.briefContainer" .root | nindent 4 }}
    command: [taskraft, kubernetes, copy-self, /taskraft]
    volumeMounts:
      - {name: taskraft-bridge, mountPath: /taskraft}
  {{- else if and (eq $worker.type "http") $worker.image }}
  # A sidecar is stopped last, so the server stays while the bridge drains.
  - name: server
    restartPolicy: Always
    {{- with $worker.command }}
    command: {{ toJson . }}
    {{- end }}
    {{- include "taskraft.userContainer" . | nindent 4 }}
  {{- end }}
containers:
  - name: worker
    {{- if eq $worker.type "http" }}
    {{- include "taskraft.container" .root | nindent 4 }}
    command: {{ concat (list "taskraft" "worker" "--url" $worker.url) $flags | toJson }}
    env:
      {{- include "taskraft.env" (list (include "taskraft.workerEnv" .) $bridge.env) | nindent 6 }}
    resources: {{ $bridge.resources | default (dict "requests" (dict "cpu" "50m" "memory" "64Mi")) | toJson }}
    {{- with include "taskraft.caMount" .root }}
    volumeMounts:
      {{- . | nindent 6 }}
    {{- end }}
    {{- else }}
    {{- if eq $worker.type "stdio" }}
    {{- $copy := list "/taskraft/loader" "--library-path" "/taskraft/lib" "/taskraft/taskraft" "worker" }}
    command: {{ concat $copy $flags (list "--") $worker.command | toJson }}
    {{- else if eq $worker.type "demo" }}
    command: [taskraft, worker, --demo]
    {{- else if $worker.command }}
    command: {{ toJson $worker.command }}
    {{- end }}
    {{- include "taskraft.userContainer" . | nindent 4 }}
    {{- end }}
{{- end }}
