apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: moduleconfigs.addon-operator.io
  labels:
    app.kubernetes.io/name: addon-operator
spec:
  group: addon-operator.io
  scope: Namespaced
  names:
    kind: ModuleConfig
    listKind: ModuleConfigList
    plural: moduleconfigs
    singular: moduleconfig
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Phase
          type: string
          jsonPath: .status.phase
        - name: Health
          type: string
          jsonPath: .status.health
        - name: Since
          type: date
          description: When the module last became ready, or stopped being ready.
          jsonPath: .status.conditions[?(@.type=="Ready")].lastTransitionTime
        - name: Revision
          type: integer
          jsonPath: .status.revision
        - name: Chart
          type: string
          jsonPath: .status.chartVersion
        - name: Changed
          type: date
          description: When the last revision was made.
          jsonPath: .status.lastChange
        - name: Enabled
          type: boolean
          priority: 1
          description: The flag in this object; other sources may decide if it is absent.
          jsonPath: .spec.enabled
        - name: Maintenance
          type: string
          priority: 1
          jsonPath: .spec.maintenance
        - name: Message
          type: string
          jsonPath: .status.message
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            Configures the module of the same name, or the global values if it is named global, and shows its state.
            It counts only in the operator's namespace.
          properties:
            spec:
              type: object
              properties:
                enabled:
                  type: boolean
                  description: Turns the module on or off. If absent, the ConfigMap, hooks and values files decide.
                settings:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  description: The module's config values. They override the ConfigMap's, and the Secret's override them.
                maintenance:
                  type: string
                  enum: ["", NoResourceReconciliation, noresourcereconciliation]
                  description: NoResourceReconciliation stops upgrades and auto-heal, so that objects can be edited by hand.
            status:
              type: object
              properties:
                phase:
                  type: string
                  description: Ready, Running, Waiting, Paused, Failed or Disabled.
                health:
                  type: string
                  description: Healthy, Progressing, Degraded or Unknown. The condition Healthy says why.
                chartVersion:
                  type: string
                  description: The version of the deployed chart.
                lastChange:
                  type: string
                  format: date-time
                  description: When the last revision was made.
                message:
                  type: string
                  description: The last error, or why the module is disabled or waiting.
                revision:
                  type: integer
                  description: The revision of the module's Helm release.
                observedGeneration:
                  type: integer
                  format: int64
                  description: The generation of this object that the status describes.
                conditions:
                  type: array
                  description: Holds the conditions Ready and Healthy, for kubectl wait.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64}
