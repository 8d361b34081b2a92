apiVersion: v1
kind: Secret
metadata: {name: random}
stringData: {password: "{{ randAlphaNum 20 }}"}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: random-hook
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
data: {run: "{{ randAlphaNum 8 }}"}
