package kube_test

import (
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

func TestOwnerReferencesAndEvents(t *testing.T) {
	t.Parallel()
	c, ctx := testkit.Client(t), t.Context()
	owner := must(configMaps(c).Create(ctx, newMap("owner")))(t).Metadata
	ref := must(kube.NewOwnerReference(kube.ConfigMaps, owner))(t)
	ref.Controller = true
	child := must(configMaps(c).Create(ctx, configMap{Metadata: kube.ObjectMeta{Name: "child", OwnerReferences: []kube.OwnerReference{ref}}}))(t)
	equal(t, child.Metadata.OwnerReferences, []kube.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "owner", UID: owner.UID, Controller: true}})
	fails(t, errOf(kube.NewOwnerReference(kube.ConfigMaps, kube.ObjectMeta{Name: "unsaved"})), nil, "UID")

	role := must(kube.For[configMap](c, kube.ClusterRoles).Get(ctx, "system:node"))(t).Metadata
	long := strings.Repeat("long ", 1000)
	for kind, about := range map[kube.Kind]kube.ObjectMeta{kube.ConfigMaps: owner, kube.ClusterRoles: role} {
		check(t, c.RecordEvent(ctx, kind, about, kube.Event{Reason: c.Namespace(), Message: long, Warning: true}))
		// These are the fields by which kubectl describe looks.
		found := must(kube.For[kube.Object](c, kube.CoreEvents).AllNamespaces().WithField("reason", c.Namespace()).
			WithField("involvedObject.kind", kind.Name).WithField("involvedObject.name", about.Name).
			WithField("involvedObject.namespace", about.Namespace).WithField("involvedObject.uid", about.UID).List(ctx))(t)
		equal(t, len(found), 1)
		equal(t, []string{found[0].GetString("type"), found[0].GetString("message")}, []string{"Warning", long})
	}
	equal(t, must(kube.For[kube.Object](c, kube.Events).List(ctx))(t)[0].GetString("note"), long)
}
