package main

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	eventsv1 "k8s.io/api/events/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	storagemigrationv1 "k8s.io/api/storagemigration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
)

// typedListers has an entry for each built-in kind that can be listed.
var typedListers = []typedLister{
	lister[*corev1.ComponentStatus](), //nolint:staticcheck // it is deprecated, but still served
	lister[*corev1.ConfigMap](),
	lister[*corev1.Endpoints](), //nolint:staticcheck // it is deprecated, but still served
	lister[*corev1.Event](),
	lister[*corev1.LimitRange](),
	lister[*corev1.Namespace](),
	lister[*corev1.Node](),
	lister[*corev1.PersistentVolumeClaim](),
	lister[*corev1.PersistentVolume](),
	lister[*corev1.Pod](),
	lister[*corev1.PodTemplate](),
	lister[*corev1.ReplicationController](),
	lister[*corev1.ResourceQuota](),
	lister[*corev1.Secret](),
	lister[*corev1.ServiceAccount](),
	lister[*corev1.Service](),
	lister[*admissionregistrationv1.MutatingWebhookConfiguration](),
	lister[*admissionregistrationv1.ValidatingAdmissionPolicy](),
	lister[*admissionregistrationv1.ValidatingAdmissionPolicyBinding](),
	lister[*admissionregistrationv1.ValidatingWebhookConfiguration](),
	lister[*apiextensionsv1.CustomResourceDefinition](),
	lister[*apiregistrationv1.APIService](),
	lister[*appsv1.ControllerRevision](),
	lister[*appsv1.DaemonSet](),
	lister[*appsv1.Deployment](),
	lister[*appsv1.ReplicaSet](),
	lister[*appsv1.StatefulSet](),
	lister[*autoscalingv1.HorizontalPodAutoscaler](),
	lister[*autoscalingv2.HorizontalPodAutoscaler](),
	lister[*batchv1.CronJob](),
	lister[*batchv1.Job](),
	lister[*certificatesv1.CertificateSigningRequest](),
	lister[*coordinationv1.Lease](),
	lister[*discoveryv1.EndpointSlice](),
	lister[*eventsv1.Event](),
	lister[*flowcontrolv1.FlowSchema](),
	lister[*flowcontrolv1.PriorityLevelConfiguration](),
	lister[*networkingv1.IngressClass](),
	lister[*networkingv1.Ingress](),
	lister[*networkingv1.IPAddress](),
	lister[*networkingv1.NetworkPolicy](),
	lister[*networkingv1.ServiceCIDR](),
	lister[*nodev1.RuntimeClass](),
	lister[*policyv1.PodDisruptionBudget](),
	lister[*rbacv1.ClusterRoleBinding](),
	lister[*rbacv1.ClusterRole](),
	lister[*rbacv1.RoleBinding](),
	lister[*rbacv1.Role](),
	lister[*resourcev1.DeviceClass](),
	lister[*resourcev1.ResourceClaim](),
	lister[*resourcev1.ResourceClaimTemplate](),
	lister[*resourcev1.ResourceSlice](),
	lister[*schedulingv1.PriorityClass](),
	lister[*storagev1.CSIDriver](),
	lister[*storagev1.CSINode](),
	lister[*storagev1.CSIStorageCapacity](),
	lister[*storagev1.StorageClass](),
	lister[*storagev1.VolumeAttachment](),
	lister[*storagev1.VolumeAttributesClass](),
	lister[*admissionregistrationv1.MutatingAdmissionPolicy](),
	lister[*admissionregistrationv1.MutatingAdmissionPolicyBinding](),
	lister[*certificatesv1.ClusterTrustBundle](),
	lister[*certificatesv1.PodCertificateRequest](),
	lister[*resourcev1.DeviceTaintRule](),
	lister[*storagemigrationv1.StorageVersionMigration](),
}
