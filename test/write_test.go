package kube_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestCreate(t *testing.T) {
	t.Parallel()
	c, other, ctx := kubetest.Client(t), kubetest.Client(t), t.Context()
	generated := must(configMaps(c).Create(ctx, configMap{Metadata: kube.ObjectMeta{GenerateName: "job-"}}))(t)
	equal(t, len(generated.Metadata.Name), len("job-xxxxx"))
	own := configMap{Metadata: kube.ObjectMeta{Name: "a", Namespace: other.Namespace()}}
	equal(t, must(configMaps(c).Create(ctx, own))(t).Metadata.Namespace, other.Namespace())
	type bare struct {
		Data map[string]string `json:"data"`
	}
	must(kube.For[bare](c, kube.ConfigMaps).WithName("bare").Create(ctx, bare{map[string]string{"k": "v"}}))(t)
	equal(t, must(configMaps(c).Get(ctx, "bare"))(t).Data["k"], "v")
}

func TestDelete(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	for policy, finalizer := range map[kube.PropagationPolicy]string{kube.Foreground: "foregroundDeletion", kube.Orphan: "orphan"} {
		must(configMaps(c).Create(ctx, newMap(strings.ToLower(finalizer))))(t)
		check(t, configMaps(c).Delete(ctx, strings.ToLower(finalizer), kube.Propagation(policy)))
		equal(t, must(configMaps(c).Get(ctx, strings.ToLower(finalizer)))(t).Metadata.Finalizers, []string{finalizer})
	}
	jobs := kube.For[kube.Object](c, kube.Jobs) // by the server's default a Job would stay, to orphan its pods
	must(jobs.Create(ctx, object(t, `{"metadata":{"name":"j"},"spec":{"template":{"spec":{"restartPolicy":"Never","containers":[{"name":"a","image":"a"}]}}}}`)))(t)
	check(t, jobs.Delete(ctx, "j"))
	fails(t, errOf(jobs.Get(ctx, "j")), kube.ErrNotFound)

	pods := kube.For[kube.Object](c, kube.Pods)
	// The server gives no grace period to a pod without a node, and its cache may lag
	// behind a binding. So this pod has its node from the start.
	scheduled := object(t, podJSON)
	check(t, scheduled.Set("node", "spec", "nodeName"))
	must(pods.Create(ctx, scheduled))(t)
	check(t, pods.Delete(ctx, "web", kube.GracePeriod(76500*time.Millisecond)))
	grace, _ := must(pods.Get(ctx, "web"))(t).GetInt("metadata", "deletionGracePeriodSeconds")
	equal(t, grace, 77)
	check(t, pods.Delete(ctx, "web", kube.GracePeriod(0)))
	fails(t, errOf(pods.Get(ctx, "web")), kube.ErrNotFound)

	for _, kind := range []kube.Kind{
		{Group: "apps", Version: "v1", Plural: "nothings", Namespaced: true},
		{Group: "nothing.example.com", Version: "v1", Plural: "nothings"},
		{Group: widgets(t, c).Group, Version: "v9", Plural: "widgets", Namespaced: true},
		{Group: "example.com", Version: "v1", Plural: "widgets"},
		{Version: "v1", Plural: "configmaps"},
	} {
		fails(t, kube.For[kube.Object](c, kind).Delete(ctx, "a"), kube.ErrNotServed)
	}
}

func TestDeleteAllTakesANameOnlyForABuiltInKind(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	custom := kube.For[configMap](c, widgets(t, c))
	for _, r := range []kube.Resource[configMap]{custom, configMaps(c)} {
		must(r.Create(ctx, newMap("a")))(t)
		must(r.Create(ctx, newMap("b")))(t)
	}
	for _, named := range []kube.Resource[configMap]{custom.WithName("a"), custom.WithField("metadata.name", "a"), custom.WithoutField("metadata.namespace", "b")} {
		fails(t, named.DeleteAll(ctx), nil, "cannot select by name")
	}
	equal(t, names(must(custom.List(ctx))(t)), []string{"a", "b"})
	check(t, configMaps(c).WithName("a").DeleteAll(ctx))
	equal(t, names(must(configMaps(c).List(ctx))(t)), []string{"b"})
}

func TestDeleteHonoursFinalizers(t *testing.T) {
	t.Parallel()
	const template = `"template":{"metadata":{"labels":{"a":"b"}},"spec":{"restartPolicy":%q,"containers":[{"name":"a","image":"a"}]}}`
	for kind, body := range map[kube.Kind]string{
		kube.ConfigMaps:             `{}`,
		kube.Pods:                   `{"spec":{"containers":[{"name":"a","image":"a"}]}}`,
		kube.Jobs:                   `{"spec":{` + fmt.Sprintf(template, "Never") + `}}`,
		kube.ReplicationControllers: `{"spec":{` + fmt.Sprintf(template, "Always") + `}}`,
	} {
		for _, verb := range []string{"Delete", "DeleteAll", "Evict"} {
			if verb == "Evict" && kind != kube.Pods {
				continue
			}
			r, ctx := kube.For[kube.Object](kubetest.Client(t), kind), t.Context()
			for name, finalizers := range map[string][]string{"plain": nil, "orphan": {"orphan"}, "foreground": {"foregroundDeletion"}} {
				obj := object(t, body)
				obj["metadata"] = kube.ObjectMeta{Name: name, Finalizers: finalizers, Labels: map[string]string{"a": "b"}}
				must(r.Create(ctx, obj))(t)
				switch verb {
				case "Delete":
					check(t, r.Delete(ctx, name))
				case "Evict":
					check(t, r.Evict(ctx, name))
				}
			}
			if verb == "DeleteAll" {
				check(t, r.WithLabel("a", "b").DeleteAll(ctx))
			}
			var left []string
			for _, obj := range must(r.WithDeletionTimestamp().List(ctx))(t) {
				left = append(left, fmt.Sprint(obj.Meta().Name, obj.Meta().Finalizers))
			}
			if got, want := fmt.Sprint(left), "[foreground[foregroundDeletion] orphan[orphan]]"; got != want {
				t.Errorf("%s of %s leaves %s, want %s", verb, kind, got, want)
			}
			fails(t, errOf(r.Get(ctx, "plain")), kube.ErrNotFound)
		}
	}
}

func TestMustExistLetsOneDeleteSucceed(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	for _, kind := range []kube.Kind{kube.Secrets, widgets(t, c)} {
		r := kube.For[kube.Object](c, kind)
		for range 10 {
			must(r.WithName("code").Create(ctx, kube.Object{}))(t)
			var winners atomic.Int32
			var racers sync.WaitGroup
			for range 8 {
				racers.Go(func() {
					if err := r.Delete(ctx, "code", kube.MustExist()); err == nil {
						winners.Add(1)
					} else {
						fails(t, err, kube.ErrNotFound)
					}
				})
			}
			racers.Wait()
			equal(t, winners.Load(), 1)
		}
	}
	fails(t, kube.For[kube.Object](c, kube.Pods).Evict(ctx, "missing", kube.MustExist()), kube.ErrNotFound)
}

func TestScaleWithASelectorThatIsAMap(t *testing.T) {
	for status, want := range map[string]string{
		`"selector":{"tier":"1","app":"web"}`:                         "app=web,tier=1",
		`"selector":{"app":"web"},"targetSelector":"app=web,!canary"`: "app=web,!canary",
		`"selector":null`: "",
	} {
		c := faulty(t, func(*http.Request) (*http.Response, error) {
			return respond(200, `{"spec":{"replicas":3},"status":{"replicas":2,`+status+`}}`)
		})
		equal(t, must(kube.For[kube.Object](c, kube.Deployments).GetScale(t.Context(), "web"))(t), kube.Scale{Desired: 3, Current: 2, Selector: want})
	}
}

func TestAWrongOptionIsReportedUnderItsVerb(t *testing.T) {
	r, ctx := configMaps(faulty(t, nil)), t.Context()
	for verb, err := range map[string]error{
		"Create":    errOf(r.Create(ctx, newMap("a"), kube.ByPut())),
		"Replace":   errOf(r.Replace(ctx, kube.Object{}, kube.ByPut())),
		"Patch":     errOf(r.Patch(ctx, "a", merge(`{}`), kube.ByPut())),
		"Apply":     errOf(r.Apply(ctx, "m", newMap("a"), kube.ByPut())),
		"SetScale":  r.SetScale(ctx, "a", 1, kube.ByPut()),
		"Delete":    r.Delete(ctx, "a", kube.ByPut()),
		"DeleteAll": r.DeleteAll(ctx, kube.ByPut()),
	} {
		fails(t, err, nil, verb+" cannot honour the option ByPut")
	}
}

func TestDeleteAllOfNamespacesPointsToDelete(t *testing.T) {
	t.Parallel()
	err := kube.For[kube.Object](kubetest.Client(t), kube.Namespaces).WithLabel("a", "b").DeleteAll(t.Context())
	fails(t, err, nil, "405", "Delete each")
}
