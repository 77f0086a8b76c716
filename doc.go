// Package kube is a small Kubernetes client on the standard library alone.
// Declare the fields you use; pay for those only, and never damage the rest.
//
//	type Pod struct {
//		Metadata kube.ObjectMeta `json:"metadata"`
//		Status   struct {
//			PodIP string `json:"podIP"`
//		} `json:"status"`
//	}
//
//	c, err := kube.Connect()
//	...
//	pods := kube.For[Pod](c, kube.Pods).InNamespace("shop").WithLabel("app", "web")
//	for event, err := range pods.Watch(ctx, nil) {
//		...
//	}
//
// [Connect] finds a kubeconfig or the pod's service account. [For] gives a
// [Resource], which has the verbs. To change an object, use [Resource.Update] for
// an edit that depends on what is there, and [Resource.Apply] to declare the
// fields that you own. To follow changes, use [Resource.Watch] or a [Cache]; to act
// on them, [Resource.Handle] or [Resource.Reconcile], with [Client.Lead] if there
// are several replicas. [ParseManifest] and [Client.ApplyManifest] install YAML files,
// and [Resource.Exec] and [Resource.Dial] reach into pods. Package kubetest gives your
// tests a real control plane, and checks your types against its schemas.
//
// Test errors with errors.Is and values such as [ErrNotFound]; errors.As gives
// the server's [*StatusError]. Nil options, and zero fields in them, mean the
// defaults.
//
// The features are complete, and the package is meant to stay small enough to read. Whatever
// a program can write for itself in about thirty lines, such as metrics, tracing or waiting
// for a rollout, belongs in docs/recipes.md and not here. The manual starts at docs/start.md.
package kube
