# The cases of TestWritesStoreWhatClientGoWould. Each has a desired object, an edit that is
# decoded into the stored object, and a status if the kind has one.
- kind: ConfigMap
  desired: {data: {a: "1", empty: ""}, binaryData: {b: AA==}}
  edit: {data: {a: "", c: "3"}, immutable: false}
- kind: Secret
  desired: {stringData: {a: "1"}, data: {b: AA==}}
  edit: {data: {c: ""}, stringData: {d: "4"}}
- kind: ServiceAccount
  desired: {imagePullSecrets: [{name: a}]}
  edit: {automountServiceAccountToken: false, imagePullSecrets: [{name: b}, {name: a}]}
- kind: Service
  desired: {spec: {clusterIP: None, selector: {a: b}, ports: [{name: http, port: 80}]}}
  edit: {spec: {publishNotReadyAddresses: true, ports: [{name: http, port: 81, targetPort: web}, {name: dns, port: 53, protocol: UDP}]}}
  status: {conditions: [&ready {type: Ready, status: "True", reason: A, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}]}
- kind: Endpoints
  desired: {subsets: [{addresses: [{ip: 192.0.2.2}], ports: [{port: 80}]}]}
  edit: {subsets: [{addresses: [{ip: 192.0.2.2}, {ip: 192.0.2.1}], ports: [{port: 80}]}]}
- kind: Pod
  desired: {spec: {containers: [{name: a, image: "a:1", resources: {limits: {cpu: "0.5"}}}], terminationGracePeriodSeconds: 0}}
  edit: {spec: {containers: [{name: a, image: "a:2"}], activeDeadlineSeconds: 60}}
  status: {phase: Running, podIP: 192.0.2.1, conditions: [{type: Ready, status: "False"}], containerStatuses: [{name: a, image: a, imageID: "", ready: false, started: false}]}
- kind: PodTemplate
  desired:
    template: &template
      metadata: {labels: {a: b}}
      spec:
        containers: [{name: a, image: "a:1", env: [{name: A, value: "1"}, {name: B, valueFrom: {secretKeyRef: {name: s, key: k}}}], ports: [{containerPort: 80}]}]
        volumes: [{name: v, emptyDir: {}}]
  edit:
    template: &editedTemplate
      spec:
        enableServiceLinks: false
        tolerations: [{key: spot, effect: NoExecute, tolerationSeconds: 0}]
        containers:
          - {name: a, image: "a:2", securityContext: {runAsUser: 0, allowPrivilegeEscalation: false}}
          - {name: b, image: "b:1", resources: {requests: {memory: 1024Mi}}, readinessProbe: {httpGet: {port: 80}}}
- kind: ReplicationController
  desired: {spec: {template: *template}}
  edit: {spec: {replicas: 0}}
  status: {replicas: 1}
- kind: PersistentVolumeClaim
  desired: {spec: &claim {accessModes: [ReadWriteOnce], storageClassName: "", resources: {requests: {storage: 1Gi}}}}
  edit: {spec: {volumeName: a}}
  status: {phase: Bound, capacity: {storage: 1024Mi}}
- kind: PersistentVolume
  desired: {spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, nfs: {server: a.example.com, path: /}}}
  edit: {spec: {persistentVolumeReclaimPolicy: Delete, mountOptions: [ro]}}
  status: {message: a}
- kind: ResourceQuota
  desired: {spec: {hard: {count/leases.example.com: "5", requests.example.com/a: "0"}}}
  edit: {spec: {hard: {count/leases.example.com: "0"}}}
  status: {used: {count/leases.example.com: "0"}}
- kind: LimitRange
  desired: {spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 1Ti}}]}}
  edit: {spec: {limits: [{type: PersistentVolumeClaim, min: {storage: "0"}}]}}
- kind: Namespace
  desired: {}
  edit: {metadata: {annotations: {a: ""}}}
  status: {conditions: [{type: A, status: "True"}]}
- kind: Node
  desired: {spec: {unschedulable: true, taints: [{key: a, value: b, effect: NoSchedule}]}}
  edit: {spec: {unschedulable: false, taints: [{key: c, effect: NoExecute}]}}
  status: {capacity: {cpu: 2000m}, addresses: [{type: Hostname, address: a}]}
- apiVersion: apps/v1
  kind: Deployment
  desired: {spec: {selector: &selector {matchLabels: {a: b}}, minReadySeconds: 5, template: *template}}
  edit: {spec: {replicas: 0, minReadySeconds: 0, paused: true, strategy: {rollingUpdate: {maxUnavailable: 0}}, template: *editedTemplate}}
  status: {replicas: 2, readyReplicas: 1, collisionCount: 0}
- apiVersion: apps/v1
  kind: StatefulSet
  desired: {spec: {selector: *selector, serviceName: a, template: *template, volumeClaimTemplates: [{metadata: {name: data}, spec: *claim}]}}
  edit: {spec: {replicas: 0, updateStrategy: {rollingUpdate: {partition: 1}}, template: *editedTemplate}}
  status: {replicas: 1}
- apiVersion: apps/v1
  kind: DaemonSet
  desired: {spec: {selector: *selector, template: *template}}
  edit: {spec: {revisionHistoryLimit: 0, template: *editedTemplate}}
  status: {desiredNumberScheduled: 2, numberReady: 1}
- apiVersion: batch/v1
  kind: Job
  desired:
    spec: &job
      manualSelector: true
      selector: *selector
      suspend: true
      template: {metadata: {labels: {a: b}}, spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}
  edit: {spec: {suspend: false, parallelism: 0, ttlSecondsAfterFinished: 0}}
  status: {active: 1, ready: 0}
- apiVersion: batch/v1
  kind: CronJob
  desired: {spec: {schedule: "@daily", suspend: true, jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}}}
  edit: {spec: {suspend: false, successfulJobsHistoryLimit: 0, jobTemplate: {spec: {backoffLimit: 0}}}}
  status: {lastScheduleTime: "2026-01-01T00:00:00Z"}
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  desired: {spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}
  edit: {spec: {behavior: {scaleDown: {stabilizationWindowSeconds: 0}}}}
  status: {currentReplicas: 1, desiredReplicas: 0}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  desired: {spec: {selector: {}, maxUnavailable: 50%}}
  edit: {spec: {maxUnavailable: 0}}
  status: {currentHealthy: 1, conditions: [*ready]}
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  desired: {spec: {podSelector: {}, ingress: [{from: [{podSelector: {}}]}]}}
  edit: {spec: {ingress: [{from: [{namespaceSelector: {}}], ports: [{port: 80}]}, {}]}}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  desired: {spec: {rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}]}}]}}
  edit: {spec: {tls: [{}], rules: [{http: {paths: [{backend: {service: {port: {number: 0, name: http}}}}]}}]}}
  status: {loadBalancer: {ingress: [{hostname: a.example.com}]}}
- apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  desired: {addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}], ports: [{port: 80}]}
  edit: {endpoints: [{addresses: [192.0.2.1]}, {addresses: [192.0.2.2], conditions: {ready: false, serving: false}}]}
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  desired: {spec: {holderIdentity: a, renewTime: "2026-01-01T00:00:00.000001Z"}}
  edit: {spec: {holderIdentity: "", leaseTransitions: 0}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  desired: {rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
  edit: {rules: [{verbs: [list]}, {apiGroups: [""], resources: [secrets], verbs: [get]}]}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  desired: {roleRef: {kind: Role, name: a}, subjects: [{kind: User, name: a}]}
  edit: {subjects: [{name: b}, {kind: ServiceAccount, name: b}]}
- apiVersion: storage.k8s.io/v1
  kind: StorageClass
  desired: {provisioner: example.com/a, allowVolumeExpansion: true}
  edit: {allowVolumeExpansion: false}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration # without rules, so that it is never called
  desired: {webhooks: [{name: a.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {name: a, namespace: a}}}]}
  edit: {webhooks: [{clientConfig: {caBundle: AA==}, failurePolicy: Ignore}]}

# Custom resources. The schema of a Database has defaults, and a Cache has no status subresource.
- apiVersion: writes.example.com/v1
  kind: Database
  desired: &database {spec: {image: a, interval: 5m, port: 5432, users: [{name: a, admin: true}], template: *template}}
  edit: {spec: {size: 0, users: [{name: a, admin: false}, {name: b}]}}
  status: &databaseStatus {ready: true, observedGeneration: 1, took: 90s, conditions: [*ready]}
- apiVersion: writes.example.com/v1
  kind: Cache
  desired: *database
  edit: {spec: {port: 0, storage: 1024Mi}}
  status: *databaseStatus
