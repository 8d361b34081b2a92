apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: shop
          image: {{ quote .Values.shop.image }}
          command: [bash, -c, {{ quote .Values.shop.script }}]
          readinessProbe:
            exec: {command: ["true"]}
            initialDelaySeconds: 2
            periodSeconds: 1
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: pre-upgrade}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: {{ quote .Values.shop.tools }}
          command: [bash, -c, {{ quote .Values.shop.migration }}]
