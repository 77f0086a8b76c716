// Operator runs a Deployment for each Website, in all namespaces. README.md says
// how to start it, and which permissions it needs.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/kube/kube"
)

const (
	manager   = "website-operator"
	finalizer = "example.com/cleanup"
	siteLabel = "example.com/website" // its value is the Website's UID
)

var websiteKind = kube.Kind{Group: "example.com", Version: "v1", Name: "Website", Plural: "websites", Namespaced: true}

type website struct {
	Metadata kube.ObjectMeta `json:"metadata"`
	Spec     struct {
		Image     string `json:"image"`
		Replicas  int    `json:"replicas"`
		ConfigMap string `json:"configMap"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration int64            `json:"observedGeneration"`
		ReadyReplicas      int              `json:"readyReplicas"` // without omitzero, so that a patch sends 0
		Conditions         []kube.Condition `json:"conditions"`
	} `json:"status"`
}

func (w website) configMapKey() kube.Key {
	return kube.Key{Namespace: w.Metadata.Namespace, Name: w.Spec.ConfigMap}
}

// configMap declares only metadata, so the data of the cluster's ConfigMaps is never fetched.
type configMap struct {
	Metadata struct{ Namespace, Name, ResourceVersion string }
}

type operator struct {
	client      *kube.Client
	websites    *kube.Cache[website]
	configMaps  *kube.Cache[configMap]
	deployments *kube.Cache[deployment]
	byConfig    *kube.Index[website] // by the key of the ConfigMap
}

func main() {
	lease := flag.Duration("lease", 15*time.Second, "how long the other replicas wait for a silent leader")
	listen := flag.String("listen", ":8081", "the address for /readyz")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	o := newOperator(c)
	http.HandleFunc("GET /readyz", o.readyz)
	log.Printf("serving http://%s/readyz", listener.Addr())
	go func() { log.Fatal(http.Serve(listener, nil)) }()
	if err := o.run(ctx, *lease); ctx.Err() == nil {
		log.Fatal(err)
	}
}

func logError(err error) { log.Print(err) }

func newOperator(c *kube.Client) *operator {
	opts := &kube.WatchOptions{OnError: logError}
	o := &operator{
		client:      c,
		websites:    kube.NewCache(kube.For[website](c, websiteKind).AllNamespaces(), opts),
		configMaps:  kube.NewCache(kube.For[configMap](c, kube.ConfigMaps).AllNamespaces(), opts),
		deployments: kube.NewCache(kube.For[deployment](c, kube.Deployments).AllNamespaces().WithLabelSelector(siteLabel), opts),
	}
	o.byConfig = o.websites.Index(func(w website) []string { return []string{w.configMapKey().String()} })
	return o
}

func (o *operator) readyz(w http.ResponseWriter, _ *http.Request) {
	if err := cmp.Or(o.websites.Err(), o.configMaps.Err(), o.deployments.Err()); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

// run keeps the caches current on every replica, so that a new leader starts at once.
func (o *operator) run(ctx context.Context, lease time.Duration) error {
	var caches sync.WaitGroup
	defer caches.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	caches.Go(func() { cancel(o.websites.Run(ctx)) })
	caches.Go(func() { cancel(o.configMaps.Run(ctx)) })
	caches.Go(func() { cancel(o.deployments.Run(ctx)) })

	return o.client.Lead(ctx, kube.LeaseOptions{Name: manager, Duration: lease}, func(ctx context.Context) error {
		log.Print("leading")
		return o.websites.Reconcile(ctx, o.reconcile, &kube.ReconcileOptions{
			// Each trigger comes from the cache that reconcile reads. With kube.Owned, whose
			// watch is separate, a run could read a stale Deployment and never be woken again.
			Triggers: []kube.Trigger{
				o.deployments.Trigger(deployment.websiteKeys),
				o.configMaps.Trigger(func(m configMap) []kube.Key {
					return o.byConfig.Keys(kube.Key{Namespace: m.Metadata.Namespace, Name: m.Metadata.Name}.String())
				}),
			},
			OnError: logError,
		})
	})
}

// reconcile makes no request if the caches show that all is in order. The process may die
// after any step, so each step is safe to repeat.
func (o *operator) reconcile(ctx context.Context, key kube.Key, site *website) error {
	if site == nil {
		return nil
	}
	websites := kube.For[website](o.client, websiteKind).InNamespace(key.Namespace)
	if !site.Metadata.DeletionTimestamp.IsZero() {
		// Garbage collection would do this much. Clean up outside the cluster here.
		deployments := kube.For[deployment](o.client, kube.Deployments).InNamespace(key.Namespace)
		if err := deployments.WithLabel(siteLabel, site.Metadata.UID).DeleteAll(ctx); err != nil {
			return err
		}
		return websites.RemoveFinalizer(ctx, key.Name, finalizer, kube.IfUID(site.Metadata.UID)) // not from a later Website of that name
	}
	if !slices.Contains(site.Metadata.Finalizers, finalizer) {
		// AddFinalizer would read the Website first. The resourceVersion protects the other finalizers as well.
		meta := kube.ObjectMeta{ResourceVersion: site.Metadata.ResourceVersion, Finalizers: append(site.Metadata.Finalizers, finalizer)}
		_, err := websites.Patch(ctx, key.Name, kube.MergePatch(kube.Object{"metadata": meta}))
		return err // the change causes the next run
	}
	ready := kube.Condition{Type: "Ready", Status: "False", ObservedGeneration: site.Metadata.Generation}
	pages, found := o.configMaps.Get(site.configMapKey())
	if !found { // no error to retry: the trigger wakes this key when the ConfigMap appears
		ready.Reason, ready.Message = "ConfigMapMissing", "there is no ConfigMap "+site.Spec.ConfigMap
		return o.report(ctx, site, ready, site.Status.ReadyReplicas)
	}
	running, err := o.deploy(ctx, site, pages)
	if err != nil {
		return err
	}
	ready.Reason, ready.Message = "Deploying", fmt.Sprintf("%d replicas of %s", site.Spec.Replicas, site.Spec.Image)
	if running.rolledOut(site.Spec.Replicas) {
		ready.Status, ready.Reason = "True", "Deployed"
	}
	return o.report(ctx, site, ready, running.Status.ReadyReplicas)
}

// report writes the status if it has changed, and records an Event if the condition has.
func (o *operator) report(ctx context.Context, site *website, ready kube.Condition, readyReplicas int) error {
	isNews := kube.SetCondition(&site.Status.Conditions, ready)
	if !isNews && site.Status.ReadyReplicas == readyReplicas {
		return nil
	}
	site.Status.ObservedGeneration, site.Status.ReadyReplicas = site.Metadata.Generation, readyReplicas
	// Unlike Update, a patch does not read the Website first. If the Website has changed
	// or been replaced meanwhile, the resourceVersion makes the patch fail, and the run is retried.
	patch := kube.MergePatch(kube.Object{"metadata": kube.ObjectMeta{ResourceVersion: site.Metadata.ResourceVersion}, "status": site.Status})
	websites := kube.For[website](o.client, websiteKind).InNamespace(site.Metadata.Namespace)
	_, err := websites.Subresource("status").Patch(ctx, site.Metadata.Name, patch)
	if err == nil && isNews {
		o.record(ctx, site, kube.Event{Reason: ready.Reason, Message: ready.Message, Warning: ready.Reason == "ConfigMapMissing"})
	}
	return err
}

// record logs a failure rather than return it. A namespace that is being deleted takes no
// Events, so a clean-up that returned that error would keep its finalizer for ever.
func (o *operator) record(ctx context.Context, site *website, event kube.Event) {
	event.Source = manager
	if err := o.client.RecordEvent(ctx, websiteKind, site.Metadata, event); err != nil {
		logError(err)
	}
}
