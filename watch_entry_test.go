package kube_test

import (
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestLeavingAFilterIsDeleted(t *testing.T) {
	t.Parallel()
	maps, ctx := configMaps(kubetest.Client(t)), t.Context()
	type dataOnly struct{ Data map[string]string }
	var watches []*watching[dataOnly]
	for _, r := range []kube.Resource[configMap]{
		maps.WithLabel("on", "yes"), maps.WithAnnotation("on", "yes"), maps.WithName("a").Where(func(m configMap) bool { return m.Data["on"] == "yes" }),
	} {
		watches = append(watches, startWatch(t, kube.As[dataOnly](r), kube.WatchOptions{}))
		watches[len(watches)-1].connected(1)
	}
	deleting := startWatch(t, kube.As[dataOnly](maps).WithDeletionTimestamp(), kube.WatchOptions{})
	deleting.connected(1)
	for _, on := range []string{"no", "yes", "no", "yes"} {
		set := map[string]string{"on": on}
		must(maps.Apply(ctx, "m", configMap{kube.ObjectMeta{Name: "a", Labels: set, Annotations: set, Finalizers: []string{"a.io/b"}}, set}))(t)
	}
	for _, w := range watches {
		equal(t, w.expect("ADDED a", "DELETED a").Object.Data["on"], "yes")
		w.expect("ADDED a")
	}
	check(t, maps.Delete(ctx, "a"))
	check(t, maps.RemoveFinalizer(ctx, "a", "a.io/b"))
	deleting.expect("ADDED a", "DELETED a")
}

func TestUndecodableObjectsAreNotDeleted(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	r := kube.For[sized](c, widgets(t, c))
	setSize(t, r, "bad", `"big"`)
	setSize(t, r, "good", "1")
	w := startWatch(t, r, kube.WatchOptions{Relist: 200 * time.Millisecond})
	w.expect("ADDED good")
	fails(t, w.problems.all()[0], nil, "/bad does not fit", "size")
	setSize(t, r, "good", `"big"`)
	relists := w.count(kube.WatchRelisted)
	eventually(t, "relists", func() bool { return w.count(kube.WatchRelisted) > relists+2 })
	setSize(t, r, "bad", "2")
	w.expect("ADDED bad")
	check(t, r.Delete(t.Context(), "good"))
	equal(t, w.expect("DELETED good").Object.Spec.Size, 1)
}
