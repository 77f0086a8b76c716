package kube_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

func TestEveryVerb(t *testing.T) {
	c, ctx := testkit.Client(t), t.Context()
	for _, kind := range []kube.Kind{kube.Deployments, widgets(t, c)} {
		t.Run(kind.Name, func(t *testing.T) {
			r := kube.For[kube.Object](c, kind)
			replicas := func(o kube.Object, err error) int64 { n, _ := must(o, err).GetInt("spec", "replicas"); return n }
			given := object(deploymentJSON)
			must(r.Create(ctx, given, kube.DryRun()))
			created := must(r.Create(ctx, given))
			equal(t, given, object(deploymentJSON))
			equal(t, created.Meta().Namespace, c.Namespace())
			fails(t, errOf(r.Create(ctx, created)), kube.ErrAlreadyExists)
			equal(t, must(r.Get(ctx, "web")), created)
			equal(t, must(r.List(ctx)), []kube.Object{created})

			equal(t, replicas(r.Patch(ctx, "web", merge(`{"spec":{"replicas":9}}`), kube.DryRun())), 9)
			equal(t, replicas(r.Replace(ctx, created)), 2)
			equal(t, replicas(r.Patch(ctx, "web", merge(`{"spec":{"replicas":3}}`))), 3)
			fails(t, errOf(r.Replace(ctx, created)), kube.ErrConflict)
			test := kube.PatchOp{Op: "test", Path: "/spec/replicas", Value: 3}
			equal(t, replicas(r.Patch(ctx, "web", kube.JSONPatch(test, kube.PatchOp{Op: "replace", Path: "/spec/replicas", Value: 0}))), 0)
			fails(t, errOf(r.Patch(ctx, "web", kube.JSONPatch(test))), kube.ErrInvalid)
			equal(t, replicas(r.Apply(ctx, "m", object(`{"metadata":{"name":"web"},"spec":{"replicas":4}}`), kube.Force())), 4)

			must(r.Subresource("status").Apply(ctx, "m", object(`{"metadata":{"name":"web"},"status":{"replicas":1}}`)))
			for _, n := range []int{5, 0} {
				check(t, r.SetScale(ctx, "web", n))
				scale := must(r.GetScale(ctx, "web"))
				equal(t, []int{scale.Desired, scale.Current}, []int{n, 1})
			}
			if kind == kube.Deployments { // the server cannot apply a Scale to a kind with two versions
				must(r.Subresource("scale").Apply(ctx, "m", object(`{"metadata":{"name":"web"},"spec":{"replicas":6}}`), kube.Force()))
			} else {
				check(t, r.SetScale(ctx, "web", 6))
			}

			check(t, r.Delete(ctx, "web", kube.DryRun()))
			check(t, r.WithName("web").DeleteAll(ctx, kube.DryRun()))
			fails(t, r.Delete(ctx, "web", kube.IfUID("another")), kube.ErrConflict)
			equal(t, replicas(r.Get(ctx, "web")), 6)
			check(t, r.Evict(ctx, "web", kube.IfUID(created.Meta().UID)))
			check(t, r.Delete(ctx, "web"))
			err := errOf(r.Get(ctx, "web"))
			fails(t, err, kube.ErrNotFound)
			equal(t, errors.Is(err, kube.ErrNotServed), false)
		})
	}
}

func TestCreate(t *testing.T) {
	c, other, ctx := testkit.Client(t), testkit.Client(t), t.Context()
	generated := must(configMaps(c).Create(ctx, configMap{Metadata: kube.ObjectMeta{GenerateName: "job-"}}))
	equal(t, len(generated.Metadata.Name), len("job-xxxxx"))
	own := configMap{Metadata: kube.ObjectMeta{Name: "a", Namespace: other.Namespace()}}
	equal(t, must(configMaps(c).Create(ctx, own)).Metadata.Namespace, other.Namespace())
	type bare struct {
		Data map[string]string `json:"data"`
	}
	must(kube.For[bare](c, kube.ConfigMaps).WithName("bare").Create(ctx, bare{map[string]string{"k": "v"}}))
	equal(t, must(configMaps(c).Get(ctx, "bare")).Data["k"], "v")
}

func TestNamesStayText(t *testing.T) {
	c, ctx := testkit.Client(t), t.Context()
	roles := kube.For[configMap](c, kube.Roles)
	all := []string{"a", "a?watch=1", "a#b", "a b+c", "a,metadata.name=b", `a\`, "a!", "system:größe;", "..."}
	for _, name := range all {
		must(roles.Create(ctx, configMap{Metadata: kube.ObjectMeta{Name: name}}))
	}
	for i, name := range all {
		equal(t, must(roles.Get(ctx, name)).Metadata.Name, name)
		equal(t, names(must(roles.WithName(name).List(ctx))), []string{name})
		check(t, roles.Delete(ctx, name))
		equal(t, len(must(roles.List(ctx))), len(all)-i-1)
	}
}

func TestRefusedBeforeAnyRequest(t *testing.T) {
	c, ctx := faulty(t, func(req *http.Request) (*http.Response, error) {
		t.Errorf("sent %s %s", req.Method, req.URL)
		return answer(400, "")
	}), t.Context()
	maps := configMaps(c)
	named := func(r kube.Resource[configMap], name string) []error {
		return []error{
			errOf(r.Apply(ctx, "m", newMap(name))), errOf(r.Replace(ctx, kube.Object{"metadata": kube.Object{"name": name}})),
			errOf(r.Patch(ctx, name, merge(`{}`))), errOf(r.Update(ctx, name, func(*configMap) error { return nil })),
			r.Delete(ctx, name), r.Evict(ctx, name), r.SetScale(ctx, name, 1), r.AddFinalizer(ctx, name, "a/b"),
		}
	}
	refused := func(want string, errs ...error) {
		t.Helper()
		for _, err := range errs {
			fails(t, err, nil, want)
		}
	}
	for _, name := range []string{"", ".", "..", "a/b", "a%2F", "/"} {
		refused("name", append(named(maps, name), errOf(maps.Get(ctx, name)), errOf(maps.WithName(name).List(ctx)), maps.WaitGone(ctx, name))...)
		refused("namespace", errOf(maps.InNamespace(name).List(ctx)), maps.InNamespace("a", name).AllNamespaces().Delete(ctx, "a"))
		refused("subresource", errOf(maps.Subresource(name).Get(ctx, "a")))
	}
	for _, r := range []kube.Resource[configMap]{maps.AllNamespaces(), maps.InNamespace("a", "b")} {
		refused("one namespace", append(named(r, "a"), errOf(r.Get(ctx, "a")), errOf(r.Create(ctx, newMap("a"))), r.WithLabel("a", "b").DeleteAll(ctx))...)
	}
	filtered := []kube.Resource[configMap]{maps.WithAnnotation("a", "b"), maps.WithDeletionTimestamp(), maps.Where(func(configMap) bool { return true })}
	for _, r := range append(filtered, maps.WithLabel("a", "b"), maps.WithField("a", "b")) {
		refused("would ignore", append(named(r, "a"), errOf(r.Create(ctx, newMap("a"))))...)
	}
	for _, r := range filtered {
		refused("would ignore", r.WithLabel("a", "b").DeleteAll(ctx), kube.As[kube.Object](r).WithLabel("a", "b").DeleteAll(ctx))
	}
	for _, expr := range []string{"a,", ",a", "a in ()", "a in (b", "a=b)", "a=b;c", "a b", "=b", "!", "a in (b) c", "a=(b,c)"} {
		refused("label selector", errOf(maps.WithLabelSelector(expr).List(ctx)))
	}
	for _, value := range []string{"b,c", "b c", `b\`, "b=c", "-b", strings.Repeat("b", 64)} {
		refused("label", errOf(maps.WithLabel("a", value).List(ctx)), errOf(maps.WithLabel(value, "a").List(ctx)))
	}
	refused("field path", errOf(maps.WithField("a=b,c", "d").List(ctx)))
	refused("contradicts", append(named(maps.WithName("a"), "b"), errOf(maps.WithName("a").WithName("b").List(ctx)),
		errOf(maps.InNamespace("a").Create(ctx, configMap{Metadata: kube.ObjectMeta{Name: "x", Namespace: "b"}})))...)
	refused("needs a selector", maps.DeleteAll(ctx), maps.WithLabelSelector(" ").DeleteAll(ctx))
	refused("cluster-scoped", errOf(kube.For[configMap](c, kube.Namespaces).InNamespace("a").List(ctx)))
	refused("subresource", maps.Subresource("status").Delete(ctx, "a"), errOf(maps.Subresource("status").List(ctx)))
	refused("cannot honour", errOf(maps.Create(ctx, newMap("a"), kube.Force())), errOf(maps.Patch(ctx, "a", merge(`{}`), kube.Force())),
		errOf(maps.Apply(ctx, "m", newMap("a"), kube.IfUID("u"))), maps.WithName("a").DeleteAll(ctx, kube.IfUID("u")))
	refused("empty", maps.Delete(ctx, "a", kube.IfUID("")))
	refused("policy", maps.Delete(ctx, "a", kube.Propagation("orphan")))
	refused("negative", maps.Delete(ctx, "a", kube.GracePeriod(-1)))
	refused("at least one", errOf(maps.Patch(ctx, "a", kube.JSONPatch())))
	refused("zero value", errOf(maps.Patch(ctx, "a", kube.Patch{})))
	refused("JSON object", errOf(maps.Patch(ctx, "a", kube.MergePatch([]byte("{}")))), errOf(maps.Apply(ctx, "m", nil)), errOf(maps.Replace(ctx, nil)))
	refused("manager", errOf(maps.Apply(ctx, "", newMap("a"))))
	refused(`kind is "Secret"`, errOf(maps.Apply(ctx, "m", object(`{"kind":"Secret","metadata":{"name":"a"}}`))))
	refused("only pods", errOf(maps.Logs(ctx, "a", nil)))
	refused("Resolve", errOf(kube.For[configMap](c, kube.Kind{Name: "Widget"}).List(ctx)))
	var zero kube.Resource[configMap]
	refused("no client", append(named(zero, "a"), errOf(zero.List(ctx)), errOf(zero.Get(ctx, "a")), kube.NewCache(zero, nil).Run(ctx))...)
}

func TestSelectorsAndFilters(t *testing.T) {
	c, other, ctx := testkit.Client(t), testkit.Client(t), t.Context()
	maps := configMaps(c)
	for _, meta := range []kube.ObjectMeta{
		{Name: "a", Labels: map[string]string{"app": "web", "tier": "1"}, Annotations: map[string]string{"note": "x"}},
		{Name: "b", Labels: map[string]string{"app": "web", "tier": ""}, Finalizers: []string{"example.com/hold"}},
		{Name: "c", Labels: map[string]string{"app": c.Namespace()}, Annotations: map[string]string{"note": ""}},
		{Name: "d", Labels: map[string]string{"app": c.Namespace()}, Namespace: other.Namespace()},
	} {
		must(maps.Create(ctx, configMap{meta, map[string]string{"name": meta.Name}}))
	}
	check(t, maps.Delete(ctx, "b"))
	web := maps.WithLabel("app", "web").WithLabelSelector("app").WithLabelSelector("app") // room in the slice, if it were shared
	type dataOnly struct{ Data struct{ Name string } }
	for _, tc := range []struct {
		want string
		r    kube.Resource[configMap]
	}{
		{"abc", maps},
		{"a", web.WithLabel("tier", "1")},
		{"b", web.WithLabel("tier", "")},
		{"ab", web},
		{"bc", maps.WithLabelSelector("tier notin (1, 2), app")},
		{"c", maps.WithLabelSelector("!tier")},
		{"a", maps.WithLabelSelector("tier>0,app==web")},
		{"bc", maps.WithoutField("metadata.name", "a")},
		{"a", maps.WithName("a").WithField("metadata.namespace", c.Namespace())},
		{"", maps.WithName("a").WithField("metadata.name", "b")},
		{"d", maps.InNamespace(other.Namespace(), other.Namespace(), "nowhere")},
		{"a", maps.WithAnnotation("note", "x")},
		{"c", maps.WithAnnotation("note", "")},
		{"b", maps.WithDeletionTimestamp()},
		{"b", maps.Where(func(m configMap) bool { return m.Metadata.Labels["app"] == "web" }).Where(func(m configMap) bool { return m.Data["name"] > "a" })},
	} {
		got := ""
		for _, m := range must(kube.As[dataOnly](tc.r).List(ctx)) {
			got += m.Data.Name
		}
		equal(t, got, tc.want)
		equal(t, strings.Join(names(must(tc.r.List(ctx))), ""), tc.want)
		equal(t, len(must(kube.As[struct{}](tc.r).List(ctx))), len(tc.want))
	}
	equal(t, len(must(maps.AllNamespaces().WithLabel("app", c.Namespace()).List(ctx))), 2)
	equal(t, must(web.Get(ctx, "a")).Data["name"], "a")
	fails(t, errOf(web.Get(ctx, "c")), kube.ErrNotFound)
	fails(t, errOf(maps.WithField("data.name", "a").List(ctx)), kube.ErrInvalid)
	check(t, maps.WithLabel("tier", "1").DeleteAll(ctx))
	equal(t, names(must(maps.List(ctx))), []string{"b", "c"})
}

func TestApply(t *testing.T) {
	maps, ctx := configMaps(testkit.Client(t)), t.Context()
	must(maps.Apply(ctx, "first", newMap("a", "one", "1", "two", "2")))
	equal(t, must(maps.Apply(ctx, "second & co", newMap("a", "three", "3"))).Data, map[string]string{"one": "1", "two": "2", "three": "3"})
	err := errOf(maps.Apply(ctx, "first", newMap("a", "three", "mine")))
	fails(t, err, kube.ErrConflict, ".data.three", `"second & co"`)
	var status *kube.StatusError
	errors.As(err, &status)
	equal(t, status.Causes, []kube.StatusCause{{Reason: "FieldManagerConflict", Field: ".data.three", Message: `conflict with "second & co"`}})
	must(maps.Apply(ctx, "first", newMap("a", "three", "dry"), kube.Force(), kube.DryRun()))
	equal(t, must(maps.Get(ctx, "a")).Data["three"], "3")
	equal(t, must(maps.Apply(ctx, "first", newMap("a", "three", "mine"), kube.Force())).Data, map[string]string{"three": "mine"})

	for _, text := range []string{"a\u0085b \u007f\u009f\ufffe\uffff\ufeff\u2028 \x00/😀", strings.Repeat("<", 1<<20-10)} {
		equal(t, must(maps.Apply(ctx, "m", newMap("text", "k", text))).Data["k"], text)
		equal(t, must(maps.Create(ctx, newMap("new", "k", text), kube.DryRun())).Data["k"], text)
	}
	equal(t, must(maps.Apply(ctx, "m", json.RawMessage(`{"metadata":{"name":"text"},"data":{"k":"\/\ud83d\ude00"}}`))).Data["k"], "/😀")
}

func TestPatchFormats(t *testing.T) {
	c, ctx := testkit.Client(t), t.Context()
	deployments, custom := kube.For[kube.Object](c, kube.Deployments), kube.For[kube.Object](c, widgets(t, c))
	must(deployments.Create(ctx, object(deploymentJSON)))
	must(custom.Create(ctx, object(deploymentJSON)))
	strategic := kube.StrategicPatch(object(`{"spec":{"template":{"spec":{"containers":[{"name":"proxy","image":"proxy:2"}]}}}}`))
	contains(t, fmt.Sprint(must(deployments.Patch(ctx, "web", strategic))["spec"]), "web:1", "proxy:2")
	fails(t, errOf(custom.Patch(ctx, "web", strategic)), nil, "415")
	patched := must(custom.Patch(ctx, "web", kube.JSONPatch(
		kube.PatchOp{Op: "add", Path: kube.JSONPointer("spec", "a/b~1"), Value: int64(1<<63 - 1)},
		kube.PatchOp{Op: "copy", From: kube.JSONPointer("spec", "a/b~1"), Path: "/spec/copy"},
		kube.PatchOp{Op: "remove", Path: "/spec/template"})))
	for _, key := range []string{"a/b~1", "copy"} {
		n, _ := patched.GetInt("spec", key)
		equal(t, n, 1<<63-1)
	}
}

func TestDelete(t *testing.T) {
	c, ctx := testkit.Client(t), t.Context()
	for policy, finalizer := range map[kube.PropagationPolicy]string{kube.Foreground: "foregroundDeletion", kube.Orphan: "orphan"} {
		must(configMaps(c).Create(ctx, newMap(strings.ToLower(finalizer))))
		check(t, configMaps(c).Delete(ctx, strings.ToLower(finalizer), kube.Propagation(policy)))
		equal(t, must(configMaps(c).Get(ctx, strings.ToLower(finalizer))).Metadata.Finalizers, []string{finalizer})
	}
	jobs := kube.For[kube.Object](c, kube.Jobs) // by the server's default a Job would stay, to orphan its pods
	must(jobs.Create(ctx, object(`{"metadata":{"name":"j"},"spec":{"template":{"spec":{"restartPolicy":"Never","containers":[{"name":"a","image":"a"}]}}}}`)))
	check(t, jobs.Delete(ctx, "j"))
	fails(t, errOf(jobs.Get(ctx, "j")), kube.ErrNotFound)

	pods := kube.For[kube.Object](c, kube.Pods)
	must(pods.Create(ctx, object(podJSON)))
	must(pods.Subresource("binding").WithName("web").Create(ctx, object(`{"target":{"name":"node"}}`)))
	check(t, pods.Delete(ctx, "web", kube.GracePeriod(76500*time.Millisecond)))
	grace, _ := must(pods.Get(ctx, "web")).GetInt("metadata", "deletionGracePeriodSeconds")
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

func TestEvict(t *testing.T) {
	config, ctx := testkit.Config(t, testkit.Plane(t)), t.Context()
	sent := spy(config)
	c := testkit.Connect(t, config)
	pods, budgets := kube.For[kube.Object](c, kube.Pods), kube.For[kube.Object](c, kube.PodDisruptionBudgets)
	must(pods.Create(ctx, object(podJSON)))
	must(pods.Subresource("status").Patch(ctx, "web", merge(`{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`)))
	must(budgets.Create(ctx, object(`{"metadata":{"name":"web"},"spec":{"minAvailable":1,"selector":{"matchLabels":{"app":"web"}}}}`)))
	for range 2 { // first while the budget is unprocessed, when the refusal has a Retry-After
		before := len(sent.all())
		err := pods.Evict(ctx, "web")
		fails(t, err, kube.ErrDisruptionBudget)
		equal(t, errors.Is(err, kube.ErrThrottled), false)
		equal(t, len(sent.all()), before+1)
		must(budgets.Subresource("status").Patch(ctx, "web", merge(`{"status":{"observedGeneration":1}}`)))
	}
	check(t, budgets.Delete(ctx, "web"))
	check(t, pods.Evict(ctx, "web", kube.DryRun()))
	must(pods.Get(ctx, "web"))
	check(t, pods.Evict(ctx, "web"))
	fails(t, errOf(pods.Get(ctx, "web")), kube.ErrNotFound)
	check(t, pods.Evict(ctx, "web"))
}

func TestLogs(t *testing.T) {
	c, ctx := testkit.Client(t), t.Context()
	kubelet := serveTLS(t, testkit.Plane(t).CA, func(w http.ResponseWriter, req *http.Request) {
		_, _ = fmt.Fprintln(w, req.URL.Path[strings.LastIndex(req.URL.Path, "/"):], req.URL.RawQuery)
		if req.URL.Query().Has("follow") {
			_ = http.NewResponseController(w).Flush()
			<-req.Context().Done()
		}
	})
	pods := kube.For[kube.Object](c, kube.Pods)
	must(pods.Create(ctx, object(podJSON)))
	read := func(opts *kube.LogOptions) string {
		log := must(pods.Logs(ctx, "web", opts))
		defer func() { check(t, log.Close()) }()
		return string(must(io.ReadAll(log)))
	}
	equal(t, read(&kube.LogOptions{Follow: true}), "")
	must(kube.For[kube.Object](c, kube.Nodes).WithName(c.Namespace()).Create(ctx, object(fmt.Sprintf(
		`{"status":{"addresses":[{"type":"InternalIP","address":"127.0.0.1"}],"daemonEndpoints":{"kubeletEndpoint":{"Port":%d}}}}`,
		kubelet.Listener.Addr().(*net.TCPAddr).Port))))
	must(pods.Subresource("binding").WithName("web").Create(ctx, kube.Object{"target": kube.Object{"name": c.Namespace()}}))
	equal(t, read(nil), "/web \n")
	equal(t, read(&kube.LogOptions{Container: "web", TailLines: 7, Previous: true}), "/web previous=true&tailLines=7\n")
	fails(t, errOf(pods.Logs(ctx, "web", &kube.LogOptions{Container: "other"})), kube.ErrInvalid)

	following, cancel := context.WithCancel(ctx)
	log := must(pods.Logs(following, "web", &kube.LogOptions{Follow: true, TailLines: -1}))
	line := make([]byte, len("/web follow=true&tailLines=0\n"))
	must(io.ReadFull(log, line))
	equal(t, string(line), "/web follow=true&tailLines=0\n")
	cancel()
	fails(t, errOf(io.ReadAll(log)), context.Canceled)
	_ = log.Close()
}

func TestObjectGetters(t *testing.T) {
	o := object(`{"metadata":{"name":"a","generation":3},"spec":{"big":9007199254740993,"half":0.5,"on":true,"none":null,"text":"7"}}`)
	o["own"] = kube.Object{"n": 4, "labels": map[string]string{"k": "v"}}
	for path, want := range map[string]int64{"spec.big": 9007199254740993, "own.n": 4, "spec.half": 0, "spec.text": 0, "spec.none": 0, "spec.on.deeper": 0} {
		n, ok := o.GetInt(strings.Split(path, ".")...)
		equal(t, n, want)
		equal(t, ok, want != 0)
	}
	equal(t, o.GetString("own", "labels", "k"), "v")
	equal(t, []bool{o.GetBool("spec", "on"), o.GetBool("spec")}, []bool{true, false})
	equal(t, o.Meta(), kube.ObjectMeta{Name: "a", Generation: 3})
	equal(t, string(must(json.Marshal(kube.ObjectMeta{}))), "{}")
	fails(t, json.Unmarshal([]byte("[]"), &o), nil, "not an object")
}

func TestOwnerReferencesAndEvents(t *testing.T) {
	c, ctx := testkit.Client(t), t.Context()
	owner := must(configMaps(c).Create(ctx, newMap("owner"))).Metadata
	ref := must(kube.NewOwnerReference(kube.ConfigMaps, owner))
	ref.Controller = true
	child := must(configMaps(c).Create(ctx, configMap{Metadata: kube.ObjectMeta{Name: "child", OwnerReferences: []kube.OwnerReference{ref}}}))
	equal(t, child.Metadata.OwnerReferences, []kube.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "owner", UID: owner.UID, Controller: true}})
	fails(t, errOf(kube.NewOwnerReference(kube.ConfigMaps, kube.ObjectMeta{Name: "unsaved"})), nil, "UID")

	role := must(kube.For[configMap](c, kube.ClusterRoles).Get(ctx, "system:node")).Metadata
	long := strings.Repeat("long ", 1000)
	for kind, about := range map[kube.Kind]kube.ObjectMeta{kube.ConfigMaps: owner, kube.ClusterRoles: role} {
		check(t, c.RecordEvent(ctx, kind, about, kube.Event{Reason: c.Namespace(), Message: long, Warning: true}))
		// These are the fields by which kubectl describe looks.
		found := must(kube.For[kube.Object](c, kube.CoreEvents).AllNamespaces().WithField("reason", c.Namespace()).
			WithField("involvedObject.kind", kind.Name).WithField("involvedObject.name", about.Name).
			WithField("involvedObject.namespace", about.Namespace).WithField("involvedObject.uid", about.UID).List(ctx))
		equal(t, len(found), 1)
		equal(t, []string{found[0].GetString("type"), found[0].GetString("message")}, []string{"Warning", long})
	}
	equal(t, must(kube.For[kube.Object](c, kube.Events).List(ctx))[0].GetString("note"), long)
}
