apiVersion: v1
kind: ConfigMap
metadata: {name: paused}
data: {size: "{{ .Values.paused.size }}"}
