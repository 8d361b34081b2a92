apiVersion: v1
kind: ConfigMap
metadata: {name: elsewhere}
data:
  text: |
    size {{ .Values.elsewhere.size }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: ledger}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
