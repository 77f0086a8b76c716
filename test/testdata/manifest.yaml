# A bundle in the worst order. Tests replace "unique" with a name of their own.
# The webhook would refuse the ConfigMap below, since its Service does not exist.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: unique}
webhooks:
- name: unique.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: unique}
  clientConfig:
    service: {name: absent, namespace: unique}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}
---
apiVersion: unique.example.com/v1
kind: Gadget
metadata: {name: first, namespace: unique}
spec: {size: 9007199254740993}
---
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: unique}
spec:
  serviceAccountName: web
  containers: [{name: web, image: "web:1"}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: unique}
data:
  9000: web:80
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web, namespace: unique}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gadgets.unique.example.com
  namespace: ignored
spec:
  group: unique.example.com
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              size: {type: integer}
---
apiVersion: v1
kind: Namespace
metadata: {name: unique}
