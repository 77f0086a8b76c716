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
		ReadyReplicas      int              `json:"readyReplicas"`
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

type deployment struct {
	Metadata struct{ Generation int64 }
	Status   struct {
		ObservedGeneration                       int64
		Replicas, UpdatedReplicas, ReadyReplicas int
	}
}

// rolledOut reports whether there are exactly that many pods, all current and ready.
func (d deployment) rolledOut(replicas int) bool {
	s := d.Status
	return s.ObservedGeneration == d.Metadata.Generation && s.Replicas == replicas && s.UpdatedReplicas == replicas && s.ReadyReplicas == replicas
}

type operator struct {
	client     *kube.Client
	websites   *kube.Cache[website]
	configMaps *kube.Cache[configMap]
	byConfig   *kube.Index[website] // by the key of the ConfigMap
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
		client:     c,
		websites:   kube.NewCache(kube.For[website](c, websiteKind).AllNamespaces(), opts),
		configMaps: kube.NewCache(kube.For[configMap](c, kube.ConfigMaps).AllNamespaces(), opts),
	}
	o.byConfig = o.websites.Index(func(w website) []string { return []string{w.configMapKey().String()} })
	return o
}

func (o *operator) readyz(w http.ResponseWriter, _ *http.Request) {
	if err := cmp.Or(o.websites.Err(), o.configMaps.Err()); err != nil {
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

	return o.client.Lead(ctx, kube.LeaseOptions{Name: manager, Duration: lease}, func(ctx context.Context) error {
		log.Print("leading")
		return o.websites.Reconcile(ctx, o.reconcile, &kube.ReconcileOptions{
			Triggers: []kube.Trigger{
				kube.Owned(kube.For[deployment](o.client, kube.Deployments).AllNamespaces().WithLabelSelector(siteLabel)),
				o.configMaps.Trigger(func(m configMap) []kube.Key {
					return o.byConfig.Keys(kube.Key{Namespace: m.Metadata.Namespace, Name: m.Metadata.Name}.String())
				}),
			},
			OnError: logError,
		})
	})
}

// reconcile may be cut off after any step, so each step is safe to repeat.
func (o *operator) reconcile(ctx context.Context, key kube.Key, site *website) error {
	if site == nil {
		return nil
	}
	websites := kube.For[website](o.client, websiteKind).InNamespace(key.Namespace)
	deployments := kube.For[deployment](o.client, kube.Deployments).InNamespace(key.Namespace)
	same := kube.IfUID(site.Metadata.UID) // not a later Website of that name
	if !site.Metadata.DeletionTimestamp.IsZero() {
		// Garbage collection would do this much. Clean up outside the cluster here.
		if err := deployments.WithLabel(siteLabel, site.Metadata.UID).DeleteAll(ctx); err != nil {
			return err
		}
		return websites.RemoveFinalizer(ctx, key.Name, finalizer, same)
	}
	if !slices.Contains(site.Metadata.Finalizers, finalizer) {
		if err := websites.AddFinalizer(ctx, key.Name, finalizer, same); err != nil {
			return err
		}
	}
	// A missing ConfigMap is no error to retry: the trigger wakes this key when it appears.
	var running deployment
	pages, found := o.configMaps.Get(site.configMapKey())
	if found {
		var err error
		running, err = deploy(ctx, deployments, site, pages)
		if err != nil {
			return err
		}
	}
	ready, changed := readyCondition(site, running, found), false
	_, err := websites.Subresource("status").Update(ctx, key.Name, func(w *website) error {
		w.Status.ObservedGeneration = site.Metadata.Generation
		if found {
			w.Status.ReadyReplicas = running.Status.ReadyReplicas
		}
		changed = kube.SetCondition(&w.Status.Conditions, ready)
		return nil
	}, same)
	if err != nil || !changed {
		return err
	}
	o.record(ctx, site, kube.Event{Reason: ready.Reason, Message: ready.Message, Warning: !found})
	return nil
}

// record logs a failure rather than return it. A namespace that is being deleted takes no
// Events, so a clean-up that returned that error would keep its finalizer for ever.
func (o *operator) record(ctx context.Context, site *website, event kube.Event) {
	event.Source, event.Merge = manager, true
	if err := o.client.RecordEvent(ctx, websiteKind, site.Metadata, event); err != nil {
		logError(err)
	}
}

func readyCondition(site *website, running deployment, hasPages bool) kube.Condition {
	ready := kube.Condition{Type: "Ready", Status: "False", Reason: "Deploying", ObservedGeneration: site.Metadata.Generation}
	ready.Message = fmt.Sprintf("%d replicas of %s", site.Spec.Replicas, site.Spec.Image)
	if !hasPages {
		ready.Reason, ready.Message = "ConfigMapMissing", "there is no ConfigMap "+site.Spec.ConfigMap
	} else if running.rolledOut(site.Spec.Replicas) {
		ready.Status, ready.Reason = "True", "Deployed"
	}
	return ready
}

// deploy takes back the fields that it declares, whoever has edited them.
func deploy(ctx context.Context, deployments kube.Resource[deployment], site *website, pages configMap) (deployment, error) {
	owner, err := kube.NewOwnerReference(websiteKind, site.Metadata)
	if err != nil {
		return deployment{}, err
	}
	owner.Controller = true
	labels := map[string]string{siteLabel: site.Metadata.UID}
	return deployments.Apply(ctx, manager, kube.Object{
		"metadata": kube.ObjectMeta{Name: "website-" + site.Metadata.Name, Labels: labels, OwnerReferences: []kube.OwnerReference{owner}},
		"spec": kube.Object{
			"replicas": site.Spec.Replicas,
			"selector": kube.Object{"matchLabels": labels},
			"template": kube.Object{
				// A new version of the ConfigMap changes the template, which replaces the pods.
				"metadata": kube.ObjectMeta{Labels: labels, Annotations: map[string]string{"example.com/pages": pages.Metadata.ResourceVersion}},
				"spec": kube.Object{
					"volumes": []kube.Object{{"name": "pages", "configMap": kube.Object{"name": pages.Metadata.Name}}},
					"containers": []kube.Object{{
						"name": "web", "image": site.Spec.Image,
						"volumeMounts": []kube.Object{{"name": "pages", "mountPath": "/usr/share/nginx/html"}},
					}},
				},
			},
		},
	}, kube.Force())
}
