{{- $values := .Values.statusProxy }}
{{- $highlyAvailable := dig "discovery" "highlyAvailable" false (.Values.global | default dict) }}
{{- $toolsImage := $values.toolsImage | default $values.operator.image }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: status-proxy
spec:
  replicas: {{ $values.replicas | default (ternary 2 1 $highlyAvailable) | int }}
  selector:
    matchLabels: {app: status-proxy}
  template:
    metadata:
      labels: {app: status-proxy}
      annotations:
        # The files are filled in when a pod starts, so new content needs new pods.
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum | quote }}
    spec:
      serviceAccountName: status-proxy
      priorityClassName: cluster-addon
      {{- with $values.operator.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: status-proxy}
        {{- end }}
      initContainers:
        - name: wait
          image: {{ quote $toolsImage }}
          command: [addon-operator, wait]
          env:
            - {name: DEPENDENCY_SERVICE, value: {{ quote $values.upstream.service }}}
          {{- include "status-proxy.container" . | nindent 10 }}
        - name: template
          image: {{ quote $toolsImage }}
          command: [addon-operator, template, --source, secret=/secret, /templates, /config]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          volumeMounts:
            - {name: templates, mountPath: /templates}
            - {name: secret, mountPath: /secret}
            - {name: config, mountPath: /config}
          {{- include "status-proxy.container" . | nindent 10 }}
      containers:
        - name: nginx
          image: {{ quote $values.image }}
          command: [nginx, -e, stderr, -c, /config/nginx.conf, -g, "daemon off;"]
          ports:
            - {name: https, containerPort: 8443}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /ca.crt}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: tls, mountPath: /tls}
            - {name: tmp, mountPath: /tmp}
          {{- include "status-proxy.container" . | nindent 10 }}
      volumes:
        - {name: templates, configMap: {name: status-proxy}}
        - {name: secret, secret: {secretName: status-proxy}}
        - {name: tls, secret: {secretName: status-proxy-internal-tls}}
        - {name: config, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: status-proxy
spec:
  # Not minAvailable, which with one replica would block every drain of its node.
  maxUnavailable: 1
  selector:
    matchLabels: {app: status-proxy}
---
apiVersion: v1
kind: Service
metadata:
  name: status-proxy
  labels:
    addon-operator.io/internal-tls: "true"
spec:
  selector: {app: status-proxy}
  ports:
    - {name: https, port: 443, targetPort: https}

{{- define "status-proxy.container" -}}
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 128Mi}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
