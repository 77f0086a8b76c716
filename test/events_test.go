package kube_test

import (
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestOwnerReferencesAndEvents(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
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
		equal(t, found[0].GetString("type"), "Warning")
		equal(t, found[0].GetString("message"), long)
	}
	equal(t, must(kube.For[kube.Object](c, kube.Events).List(ctx))(t)[0].GetString("note"), long)
}

func TestEventNamesAreValid(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	objectNames := []string{"system:Node", "a b?c", "-.-", "é", "a.", strings.Repeat("a.", 200)}
	for _, name := range objectNames {
		for _, merge := range []bool{false, true} {
			about := kube.ObjectMeta{Name: name, Namespace: c.Namespace(), UID: "u"}
			check(t, c.RecordEvent(t.Context(), kube.Roles, about, kube.Event{Reason: "Seen", Source: "tester", Merge: merge}))
		}
	}
	events := must(kube.For[kube.Object](c, kube.CoreEvents).List(t.Context()))(t)
	equal(t, len(events), 2*len(objectNames))
	for _, event := range events {
		if name := event.Meta().Name; !regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,61}[a-z0-9]$`).MatchString(name) {
			t.Errorf("an Event is named %q, want a DNS name", name)
		}
		equal(t, event.GetString("reportingComponent"), "tester")
		equal(t, event.GetString("reportingInstance"), must(os.Hostname())(t))
	}
}

func TestMergedEventsCountRepeats(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	admin := kubetest.Connect(t, config)
	config.Token = testkit.Account(t, admin, "recorder")
	kubetest.Grant(t, admin, "recorder", admin.Namespace(), kubetest.Allow(kube.CoreEvents, "create", "patch"))
	c, events := kubetest.Connect(t, config), kube.For[kube.Object](admin, kube.CoreEvents)
	record := func(uid, message string) {
		about := kube.ObjectMeta{Name: "a", Namespace: c.Namespace(), UID: uid}
		if err := c.RecordEvent(ctx, kube.ConfigMaps, about, kube.Event{Reason: "Seen", Message: message, Merge: true}); err != nil {
			t.Error(err)
		}
	}
	counts := func() map[string]int64 {
		counts := map[string]int64{}
		for _, event := range must(events.List(ctx))(t) {
			counts[event.GetString("involvedObject", "uid")+" "+event.GetString("message")], _ = event.GetInt("count")
		}
		return counts
	}
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() { record("old", "same") })
	}
	callers.Wait()
	record("old", "other")
	record("new", "same")
	equal(t, counts(), map[string]int64{"old same": 8, "old other": 1, "new same": 1})

	check(t, events.WithField("reason", "Seen").DeleteAll(ctx)) // as when they expire
	record("old", "same")
	equal(t, counts(), map[string]int64{"old same": 1})
}
