package main

import (
	"context"
	"slices"
	"strings"

	"github.com/kube/kube"
)

const (
	namePrefix      = "website-"
	pagesAnnotation = "example.com/pages" // its value is the ConfigMap's resourceVersion
)

// A deployment declares what the operator sets or reads, so the cache holds nothing else.
type deployment struct {
	Metadata kube.ObjectMeta `json:"metadata"`
	Spec     struct {
		Replicas int `json:"replicas"` // without omitzero, so that Apply sends 0
		Selector struct {
			MatchLabels map[string]string `json:"matchLabels"`
		} `json:"selector"`
		Template struct {
			Metadata kube.ObjectMeta `json:"metadata"`
			Spec     podSpec         `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration                       int64
		Replicas, UpdatedReplicas, ReadyReplicas int
	} `json:"status,omitzero"`
}

type podSpec struct {
	Volumes    []volume    `json:"volumes"`
	Containers []container `json:"containers"`
}

type volume struct {
	Name      string    `json:"name"`
	ConfigMap reference `json:"configMap"`
}

type reference struct {
	Name string `json:"name"`
}

type container struct {
	Name         string  `json:"name"`
	Image        string  `json:"image"`
	VolumeMounts []mount `json:"volumeMounts"`
}

type mount struct {
	Name      string `json:"name"`
	MountPath string `json:"mountPath"`
}

// deploy returns the Website's Deployment. It writes only if the cache lacks the Deployment,
// or shows it with other values. If the cache is behind, its trigger causes another run.
func (o *operator) deploy(ctx context.Context, site *website, pages configMap) (deployment, error) {
	owner, err := kube.NewOwnerReference(websiteKind, site.Metadata)
	if err != nil {
		return deployment{}, err
	}
	owner.Controller = true
	want := newDeployment(site, owner, pages)
	key := kube.Key{Namespace: site.Metadata.Namespace, Name: want.Metadata.Name}
	if cached, found := o.deployments.Get(key); found && cached.includes(want) {
		return cached, nil
	}
	// Force takes back the operator's fields, whoever has edited them.
	return kube.For[deployment](o.client, kube.Deployments).InNamespace(key.Namespace).Apply(ctx, manager, want, kube.Force())
}

func newDeployment(site *website, owner kube.OwnerReference, pages configMap) (d deployment) {
	labels := map[string]string{siteLabel: site.Metadata.UID}
	d.Metadata = kube.ObjectMeta{Name: namePrefix + site.Metadata.Name, Labels: labels, OwnerReferences: []kube.OwnerReference{owner}}
	d.Spec.Replicas, d.Spec.Selector.MatchLabels = site.Spec.Replicas, labels
	// A new version of the ConfigMap changes the template, which replaces the pods.
	d.Spec.Template.Metadata = kube.ObjectMeta{Labels: labels, Annotations: map[string]string{pagesAnnotation: pages.Metadata.ResourceVersion}}
	d.Spec.Template.Spec = podSpec{
		Volumes:    []volume{{Name: "pages", ConfigMap: reference{pages.Metadata.Name}}},
		Containers: []container{{Name: "web", Image: site.Spec.Image, VolumeMounts: []mount{{"pages", "/usr/share/nginx/html"}}}},
	}
	return d
}

// includes reports whether d has all that newDeployment sets. Others may have added more,
// such as a sidecar. The server lets nobody change the selector or the labels that it selects.
func (d deployment) includes(want deployment) bool {
	pod, wantPod := d.Spec.Template, want.Spec.Template
	web := wantPod.Spec.Containers[0]
	isWeb := func(c container) bool {
		return c.Name == web.Name && c.Image == web.Image && slices.Contains(c.VolumeMounts, web.VolumeMounts[0])
	}
	return d.Metadata.Labels[siteLabel] == want.Metadata.Labels[siteLabel] &&
		slices.Contains(d.Metadata.OwnerReferences, want.Metadata.OwnerReferences[0]) &&
		d.Spec.Replicas == want.Spec.Replicas &&
		pod.Metadata.Annotations[pagesAnnotation] == wantPod.Metadata.Annotations[pagesAnnotation] &&
		slices.Contains(pod.Spec.Volumes, wantPod.Spec.Volumes[0]) &&
		slices.ContainsFunc(pod.Spec.Containers, isWeb)
}

// websiteKeys returns the key of the Website that d is named after.
func (d deployment) websiteKeys() []kube.Key {
	return []kube.Key{{Namespace: d.Metadata.Namespace, Name: strings.TrimPrefix(d.Metadata.Name, namePrefix)}}
}

// rolledOut reports whether there are exactly that many pods, all current and ready.
func (d deployment) rolledOut(replicas int) bool {
	s := d.Status
	return s.ObservedGeneration == d.Metadata.Generation && s.Replicas == replicas && s.UpdatedReplicas == replicas && s.ReadyReplicas == replicas
}
