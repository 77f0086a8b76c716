package kube

import "slices"

// Kind says where the API serves one type of object. A custom resource is a Kind
// that you write yourself, or that [Client.Resolve] completes.
type Kind struct {
	Group      string // such as "apps"; empty for the core group
	Version    string // such as "v1"
	Name       string // such as "Deployment"
	Plural     string // such as "deployments"
	Namespaced bool
}

// APIVersion returns the apiVersion of the kind's objects, such as "apps/v1".
func (k Kind) APIVersion() string {
	if k.Group == "" {
		return k.Version
	}
	return k.Group + "/" + k.Version
}

// String returns the kind as in "apps/v1 Deployment".
func (k Kind) String() string {
	if k.Name == "" {
		return k.APIVersion() + " " + k.Plural
	}
	return k.APIVersion() + " " + k.Name
}

// is reports whether k and other name the same objects, in whatever version.
func (k Kind) is(other Kind) bool { return k.Group == other.Group && k.Plural == other.Plural }

func (k Kind) isBuiltIn() bool { return slices.ContainsFunc(builtinKinds, k.is) }

// LookupKind returns the built-in kind of an object with this apiVersion and kind.
func LookupKind(apiVersion, kind string) (Kind, bool) {
	return findKind(func(k Kind) bool { return k.Name == kind && k.APIVersion() == apiVersion })
}

func findKind(match func(Kind) bool) (Kind, bool) {
	if i := slices.IndexFunc(builtinKinds, match); i >= 0 {
		return builtinKinds[i], true
	}
	return Kind{}, false
}

const namespaced, clusterScoped = true, false

// The kinds that Kubernetes 1.34 serves by default. Events is the kind in
// events.k8s.io, and CoreEvents the older view of the same objects.
var (
	Bindings               = Kind{"", "v1", "Binding", "bindings", namespaced}
	ComponentStatuses      = Kind{"", "v1", "ComponentStatus", "componentstatuses", clusterScoped}
	ConfigMaps             = Kind{"", "v1", "ConfigMap", "configmaps", namespaced}
	Endpoints              = Kind{"", "v1", "Endpoints", "endpoints", namespaced}
	CoreEvents             = Kind{"", "v1", "Event", "events", namespaced}
	LimitRanges            = Kind{"", "v1", "LimitRange", "limitranges", namespaced}
	Namespaces             = Kind{"", "v1", "Namespace", "namespaces", clusterScoped}
	Nodes                  = Kind{"", "v1", "Node", "nodes", clusterScoped}
	PersistentVolumeClaims = Kind{"", "v1", "PersistentVolumeClaim", "persistentvolumeclaims", namespaced}
	PersistentVolumes      = Kind{"", "v1", "PersistentVolume", "persistentvolumes", clusterScoped}
	Pods                   = Kind{"", "v1", "Pod", "pods", namespaced}
	PodTemplates           = Kind{"", "v1", "PodTemplate", "podtemplates", namespaced}
	ReplicationControllers = Kind{"", "v1", "ReplicationController", "replicationcontrollers", namespaced}
	ResourceQuotas         = Kind{"", "v1", "ResourceQuota", "resourcequotas", namespaced}
	Secrets                = Kind{"", "v1", "Secret", "secrets", namespaced}
	ServiceAccounts        = Kind{"", "v1", "ServiceAccount", "serviceaccounts", namespaced}
	Services               = Kind{"", "v1", "Service", "services", namespaced}

	MutatingWebhookConfigurations     = Kind{"admissionregistration.k8s.io", "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", clusterScoped}
	ValidatingAdmissionPolicies       = Kind{"admissionregistration.k8s.io", "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies", clusterScoped}
	ValidatingAdmissionPolicyBindings = Kind{"admissionregistration.k8s.io", "v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", clusterScoped}
	ValidatingWebhookConfigurations   = Kind{"admissionregistration.k8s.io", "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", clusterScoped}
	CustomResourceDefinitions         = Kind{"apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", clusterScoped}
	APIServices                       = Kind{"apiregistration.k8s.io", "v1", "APIService", "apiservices", clusterScoped}

	ControllerRevisions = Kind{"apps", "v1", "ControllerRevision", "controllerrevisions", namespaced}
	DaemonSets          = Kind{"apps", "v1", "DaemonSet", "daemonsets", namespaced}
	Deployments         = Kind{"apps", "v1", "Deployment", "deployments", namespaced}
	ReplicaSets         = Kind{"apps", "v1", "ReplicaSet", "replicasets", namespaced}
	StatefulSets        = Kind{"apps", "v1", "StatefulSet", "statefulsets", namespaced}

	SelfSubjectReviews        = Kind{"authentication.k8s.io", "v1", "SelfSubjectReview", "selfsubjectreviews", clusterScoped}
	TokenReviews              = Kind{"authentication.k8s.io", "v1", "TokenReview", "tokenreviews", clusterScoped}
	LocalSubjectAccessReviews = Kind{"authorization.k8s.io", "v1", "LocalSubjectAccessReview", "localsubjectaccessreviews", namespaced}
	SelfSubjectAccessReviews  = Kind{"authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", clusterScoped}
	SelfSubjectRulesReviews   = Kind{"authorization.k8s.io", "v1", "SelfSubjectRulesReview", "selfsubjectrulesreviews", clusterScoped}
	SubjectAccessReviews      = Kind{"authorization.k8s.io", "v1", "SubjectAccessReview", "subjectaccessreviews", clusterScoped}

	HorizontalPodAutoscalersV1  = Kind{"autoscaling", "v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers", namespaced}
	HorizontalPodAutoscalers    = Kind{"autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", namespaced}
	CronJobs                    = Kind{"batch", "v1", "CronJob", "cronjobs", namespaced}
	Jobs                        = Kind{"batch", "v1", "Job", "jobs", namespaced}
	CertificateSigningRequests  = Kind{"certificates.k8s.io", "v1", "CertificateSigningRequest", "certificatesigningrequests", clusterScoped}
	Leases                      = Kind{"coordination.k8s.io", "v1", "Lease", "leases", namespaced}
	EndpointSlices              = Kind{"discovery.k8s.io", "v1", "EndpointSlice", "endpointslices", namespaced}
	Events                      = Kind{"events.k8s.io", "v1", "Event", "events", namespaced}
	FlowSchemas                 = Kind{"flowcontrol.apiserver.k8s.io", "v1", "FlowSchema", "flowschemas", clusterScoped}
	PriorityLevelConfigurations = Kind{"flowcontrol.apiserver.k8s.io", "v1", "PriorityLevelConfiguration", "prioritylevelconfigurations", clusterScoped}

	IngressClasses       = Kind{"networking.k8s.io", "v1", "IngressClass", "ingressclasses", clusterScoped}
	Ingresses            = Kind{"networking.k8s.io", "v1", "Ingress", "ingresses", namespaced}
	IPAddresses          = Kind{"networking.k8s.io", "v1", "IPAddress", "ipaddresses", clusterScoped}
	NetworkPolicies      = Kind{"networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies", namespaced}
	ServiceCIDRs         = Kind{"networking.k8s.io", "v1", "ServiceCIDR", "servicecidrs", clusterScoped}
	RuntimeClasses       = Kind{"node.k8s.io", "v1", "RuntimeClass", "runtimeclasses", clusterScoped}
	PodDisruptionBudgets = Kind{"policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets", namespaced}

	ClusterRoleBindings    = Kind{"rbac.authorization.k8s.io", "v1", "ClusterRoleBinding", "clusterrolebindings", clusterScoped}
	ClusterRoles           = Kind{"rbac.authorization.k8s.io", "v1", "ClusterRole", "clusterroles", clusterScoped}
	RoleBindings           = Kind{"rbac.authorization.k8s.io", "v1", "RoleBinding", "rolebindings", namespaced}
	Roles                  = Kind{"rbac.authorization.k8s.io", "v1", "Role", "roles", namespaced}
	DeviceClasses          = Kind{"resource.k8s.io", "v1", "DeviceClass", "deviceclasses", clusterScoped}
	ResourceClaims         = Kind{"resource.k8s.io", "v1", "ResourceClaim", "resourceclaims", namespaced}
	ResourceClaimTemplates = Kind{"resource.k8s.io", "v1", "ResourceClaimTemplate", "resourceclaimtemplates", namespaced}
	ResourceSlices         = Kind{"resource.k8s.io", "v1", "ResourceSlice", "resourceslices", clusterScoped}
	PriorityClasses        = Kind{"scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses", clusterScoped}

	CSIDrivers              = Kind{"storage.k8s.io", "v1", "CSIDriver", "csidrivers", clusterScoped}
	CSINodes                = Kind{"storage.k8s.io", "v1", "CSINode", "csinodes", clusterScoped}
	CSIStorageCapacities    = Kind{"storage.k8s.io", "v1", "CSIStorageCapacity", "csistoragecapacities", namespaced}
	StorageClasses          = Kind{"storage.k8s.io", "v1", "StorageClass", "storageclasses", clusterScoped}
	VolumeAttachments       = Kind{"storage.k8s.io", "v1", "VolumeAttachment", "volumeattachments", clusterScoped}
	VolumeAttributesClasses = Kind{"storage.k8s.io", "v1", "VolumeAttributesClass", "volumeattributesclasses", clusterScoped}
)

// Kubernetes 1.36 added the first two of these kinds, and 1.37 added the others.
var (
	MutatingAdmissionPolicies       = Kind{"admissionregistration.k8s.io", "v1", "MutatingAdmissionPolicy", "mutatingadmissionpolicies", clusterScoped}
	MutatingAdmissionPolicyBindings = Kind{"admissionregistration.k8s.io", "v1", "MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings", clusterScoped}
	ClusterTrustBundles             = Kind{"certificates.k8s.io", "v1", "ClusterTrustBundle", "clustertrustbundles", clusterScoped}
	PodCertificateRequests          = Kind{"certificates.k8s.io", "v1", "PodCertificateRequest", "podcertificaterequests", namespaced}
	DeviceTaintRules                = Kind{"resource.k8s.io", "v1", "DeviceTaintRule", "devicetaintrules", clusterScoped}
	StorageVersionMigrations        = Kind{"storagemigration.k8s.io", "v1", "StorageVersionMigration", "storageversionmigrations", clusterScoped}
)

// builtinKinds has every kind above. Adding a kind here changes more than LookupKind. DeleteAll then
// trusts its server to select by name, and a 404 is taken to mean what it means from kube-apiserver.
// Run "go generate" afterwards, which adds the kind to the table of fields. Lists of it then use
// protobuf, and Update judges its zeros by that table, and no longer by a dry run.
var builtinKinds = []Kind{
	Bindings, ComponentStatuses, ConfigMaps, Endpoints, CoreEvents, LimitRanges, Namespaces, Nodes,
	PersistentVolumeClaims, PersistentVolumes, Pods, PodTemplates, ReplicationControllers,
	ResourceQuotas, Secrets, ServiceAccounts, Services, MutatingWebhookConfigurations,
	ValidatingAdmissionPolicies, ValidatingAdmissionPolicyBindings, ValidatingWebhookConfigurations,
	CustomResourceDefinitions, APIServices, ControllerRevisions, DaemonSets, Deployments, ReplicaSets,
	StatefulSets, SelfSubjectReviews, TokenReviews, LocalSubjectAccessReviews, SelfSubjectAccessReviews,
	SelfSubjectRulesReviews, SubjectAccessReviews, HorizontalPodAutoscalersV1, HorizontalPodAutoscalers,
	CronJobs, Jobs, CertificateSigningRequests, Leases, EndpointSlices, Events, FlowSchemas,
	PriorityLevelConfigurations, IngressClasses, Ingresses, IPAddresses, NetworkPolicies, ServiceCIDRs,
	RuntimeClasses, PodDisruptionBudgets, ClusterRoleBindings, ClusterRoles, RoleBindings, Roles,
	DeviceClasses, ResourceClaims, ResourceClaimTemplates, ResourceSlices, PriorityClasses, CSIDrivers,
	CSINodes, CSIStorageCapacities, StorageClasses, VolumeAttachments, VolumeAttributesClasses,
	MutatingAdmissionPolicies, MutatingAdmissionPolicyBindings, ClusterTrustBundles, PodCertificateRequests,
	DeviceTaintRules, StorageVersionMigrations,
}
