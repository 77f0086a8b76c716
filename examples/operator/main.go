// Operator runs a Deployment for each Website. README.md lists the rights it needs.
package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"flag"
	"log"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/kube/kube"
)

const manager, finalizer = "website-operator", "example.com/cleanup"

//go:embed crd.json
var crdJSON []byte

var websiteKind = kube.Kind{Group: "example.com", Version: "v1", Name: "Website", Plural: "websites", Namespaced: true}

type website struct {
	Metadata kube.ObjectMeta `json:"metadata"`
	Spec     struct {
		Image    string `json:"image"`
		Replicas int    `json:"replicas"`
	} `json:"spec"`
	Status status `json:"status"`
}

type status struct {
	ObservedGeneration int64 `json:"observedGeneration"`
	ReadyReplicas      int   `json:"readyReplicas"`
}

type deployment struct{ Status struct{ ReadyReplicas int } }

type operator struct {
	client      *kube.Client
	websites    kube.Resource[website]
	deployments kube.Resource[deployment]
}

func main() {
	lease := flag.Duration("lease", 15*time.Second, "how long the other replicas wait for a silent leader")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *lease); ctx.Err() == nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, lease time.Duration) error {
	c, err := kube.Connect()
	if err != nil {
		return err
	}
	defer c.Close()
	if err := installCRD(ctx, c); err != nil {
		return err
	}
	o := operator{c, kube.For[website](c, websiteKind), kube.For[deployment](c, kube.Deployments)}
	return c.Lead(ctx, kube.LeaseOptions{Name: manager, Duration: lease}, func(ctx context.Context) error {
		log.Print("leading")
		return o.websites.Reconcile(ctx, o.reconcile, &kube.ReconcileOptions{
			Triggers: []kube.Trigger{kube.Owned(o.deployments)},
			OnError:  func(err error) { log.Print(err) },
		})
	})
}

func installCRD(ctx context.Context, c *kube.Client) error {
	type condition struct{ Type, Status string }
	type crd struct {
		Status struct{ Conditions []condition }
	}
	crds := kube.For[crd](c, kube.CustomResourceDefinitions)
	if _, err := crds.Apply(ctx, manager, json.RawMessage(crdJSON), kube.Force()); err != nil {
		return err
	}
	_, err := crds.Wait(ctx, "websites.example.com", func(d crd) bool {
		return slices.Contains(d.Status.Conditions, condition{"Established", "True"})
	})
	return err
}

// reconcile may be cut off after any step, so each is safe to repeat.
func (o operator) reconcile(ctx context.Context, key kube.Key, site *website) error {
	if site == nil {
		return nil
	}
	same := kube.IfUID(site.Metadata.UID) // not a later Website of that name
	if !site.Metadata.DeletionTimestamp.IsZero() {
		// Garbage collection would do this much. Clean up outside the cluster here.
		if err := o.deployments.WithLabel("example.com/website", site.Metadata.UID).DeleteAll(ctx); err != nil {
			return err
		}
		return o.websites.RemoveFinalizer(ctx, key.Name, finalizer, same)
	}
	if err := o.websites.AddFinalizer(ctx, key.Name, finalizer, same); err != nil {
		return err
	}
	running, err := o.deploy(ctx, site)
	if err != nil {
		return err
	}
	isNew := false
	_, err = o.websites.Subresource("status").Update(ctx, key.Name, func(w *website) error {
		isNew = w.Status.ObservedGeneration != site.Metadata.Generation
		w.Status = status{site.Metadata.Generation, running.Status.ReadyReplicas}
		return nil
	}, same)
	if err != nil || !isNew {
		return err
	}
	return o.client.RecordEvent(ctx, websiteKind, site.Metadata, kube.Event{Reason: "Deployed", Message: "runs " + site.Spec.Image, Source: manager})
}

// deploy takes back the fields that it declares, whoever has edited them.
func (o operator) deploy(ctx context.Context, site *website) (deployment, error) {
	owner, err := kube.NewOwnerReference(websiteKind, site.Metadata)
	if err != nil {
		return deployment{}, err
	}
	owner.Controller = true
	labels := map[string]string{"example.com/website": site.Metadata.UID}
	return o.deployments.Apply(ctx, manager, kube.Object{
		"metadata": kube.ObjectMeta{Name: "website-" + site.Metadata.Name, Labels: labels, OwnerReferences: []kube.OwnerReference{owner}},
		"spec": kube.Object{
			"replicas": site.Spec.Replicas,
			"selector": kube.Object{"matchLabels": labels},
			"template": kube.Object{
				"metadata": kube.ObjectMeta{Labels: labels},
				"spec":     kube.Object{"containers": []kube.Object{{"name": "web", "image": site.Spec.Image}}},
			},
		},
	}, kube.Force())
}
