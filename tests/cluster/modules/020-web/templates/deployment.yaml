apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: {{ quote .Values.web.image }}
          command: [bash, -c, {{ quote .Values.web.script }}]
          # The test decides when a pod is ready.
          readinessProbe:
            exec: {command: [test, -e, /tmp/ready]}
            periodSeconds: 1
