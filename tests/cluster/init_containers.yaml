apiVersion: v1
kind: ServiceAccount
metadata: {name: app}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: templates}
data:
  app.conf: "$(pod.name) {{ IP }} $(db.password)"
---
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: example}
---
apiVersion: v1
kind: Pod
metadata: {name: app}
spec:
  serviceAccountName: app
  restartPolicy: Never
  initContainers:
    - name: wait
      image: $IMAGE
      args: [wait, --jobs, migrate]
    - name: configure
      image: $IMAGE
      args: [template, /templates, /config, --source, db=/secrets/db]
      env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      volumeMounts:
        - {name: templates, mountPath: /templates}
        - {name: db, mountPath: /secrets/db}
        - {name: config, mountPath: /config}
  containers:
    - name: app
      image: $IMAGE
      command: [sleep, infinity]
      volumeMounts:
        - {name: config, mountPath: /config}
  terminationGracePeriodSeconds: 1
  volumes:
    - {name: templates, configMap: {name: templates}}
    - {name: db, secret: {secretName: db}}
    - {name: config, emptyDir: {}}
