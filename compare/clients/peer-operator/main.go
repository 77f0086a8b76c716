// Peer-operator does with controller-runtime what examples/operator does for a new, changed
// or settled Website. It has as many workers, the same watches, a Lease, and no rate limit.
package main

import (
	"context"
	"fmt"

	"github.com/go-logr/logr"
	"github.com/kube/kube/compare/internal/work"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	name      = "website-operator"
	siteLabel = "example.com/website"
)

func main() {
	log.SetLogger(logr.Discard()) // it would log each conflict that a stale cache causes
	klog.SetLogger(logr.Discard())
	ctx, version := signals.SetupSignalHandler(), schema.GroupVersion{Group: "example.com", Version: "v1"}
	scheme.Scheme.AddKnownTypes(version, &Website{}, &WebsiteList{})
	metav1.AddToGroupVersion(scheme.Scheme, version)
	rest := work.Must(config.GetConfig())
	rest.QPS = -1
	m := work.Must(manager.New(rest, manager.Options{
		LeaderElection: true, LeaderElectionID: name, LeaderElectionNamespace: "default", LeaderElectionReleaseOnCancel: true,
		Metrics: metrics.Options{BindAddress: "0"},
		Cache:   cache.Options{ByObject: map[client.Object]cache.ByObject{&appsv1.Deployment{}: {Label: work.Must(labels.Parse(siteLabel))}}},
	}))
	o := operator{m.GetClient()}
	work.Check(m.GetFieldIndexer().IndexField(ctx, &Website{}, "configMap", func(w client.Object) []string {
		return []string{w.(*Website).Spec.ConfigMap}
	}))
	work.Check(builder.ControllerManagedBy(m).For(&Website{}).Owns(&appsv1.Deployment{}).
		WatchesMetadata(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(o.usersOf)).
		WithOptions(controller.Options{MaxConcurrentReconciles: 8}).Complete(o))
	work.Check(m.Start(ctx))
}

type operator struct{ client.Client }

func (o operator) usersOf(ctx context.Context, pages client.Object) (users []reconcile.Request) {
	var sites WebsiteList
	work.Check(o.List(ctx, &sites, client.InNamespace(pages.GetNamespace()), client.MatchingFields{"configMap": pages.GetName()}))
	for _, site := range sites.Items {
		users = append(users, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&site)})
	}
	return users
}

func (o operator) Reconcile(ctx context.Context, req reconcile.Request) (done reconcile.Result, err error) {
	site := &Website{}
	if err := o.Get(ctx, req.NamespacedName, site); err != nil {
		return done, client.IgnoreNotFound(err)
	}
	if controllerutil.AddFinalizer(site, "example.com/cleanup") {
		if err := o.Update(ctx, site); err != nil {
			return done, err
		}
	}
	pages := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}}
	if err := o.Get(ctx, client.ObjectKey{Namespace: site.Namespace, Name: site.Spec.ConfigMap}, pages); err != nil {
		return done, err
	}
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: site.Namespace, Name: "website-" + site.Name}}
	if _, err := controllerutil.CreateOrUpdate(ctx, o, d, func() error { return o.setFields(d, site, pages) }); err != nil {
		return done, err
	}
	return done, o.report(ctx, site, d)
}

// setFields leaves the server's defaults in place, so that a settled Deployment needs no request.
func (o operator) setFields(d *appsv1.Deployment, site *Website, pages client.Object) error {
	template := &d.Spec.Template
	if d.UID == "" {
		template.Labels = map[string]string{siteLabel: string(site.UID)}
		d.Spec.Selector = &metav1.LabelSelector{MatchLabels: template.Labels}
		template.Spec.Volumes = []corev1.Volume{{Name: "pages", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{}}}}
		template.Spec.Containers = []corev1.Container{{Name: "web"}}
	}
	metav1.SetMetaDataLabel(&d.ObjectMeta, siteLabel, string(site.UID))
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, "example.com/pages", pages.GetResourceVersion())
	d.Spec.Replicas = &site.Spec.Replicas
	template.Spec.Volumes[0].ConfigMap.Name = pages.GetName()
	template.Spec.Containers[0].Image = site.Spec.Image
	template.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "pages", MountPath: "/usr/share/nginx/html"}}
	return controllerutil.SetControllerReference(site, d, o.Scheme())
}

// report creates its Event itself. A recorder would do so later, outside the measured time.
func (o operator) report(ctx context.Context, site *Website, d *appsv1.Deployment) error {
	ready := metav1.Condition{
		Type: "Ready", Status: "False", Reason: "Deploying", ObservedGeneration: site.Generation, // no pod starts in the benchmark
		Message: fmt.Sprintf("%d replicas of %s", site.Spec.Replicas, site.Spec.Image),
	}
	if !meta.SetStatusCondition(&site.Status.Conditions, ready) {
		return nil
	}
	site.Status.ObservedGeneration, site.Status.ReadyReplicas = site.Generation, d.Status.ReadyReplicas
	if err := o.Status().Update(ctx, site); err != nil {
		return err
	}
	return o.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: site.Namespace, GenerateName: site.Name + "-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "example.com/v1", Kind: "Website", Namespace: site.Namespace, Name: site.Name, UID: site.UID},
		Type:           corev1.EventTypeNormal, Reason: ready.Reason, Message: ready.Message, Source: corev1.EventSource{Component: name},
		FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Count: 1,
	})
}
