package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// The examples without an Output need a cluster. TestExamples runs them on one.

func Example() {
	type Pod struct {
		Metadata kube.ObjectMeta `json:"metadata"`
		Status   struct {
			PodIP string `json:"podIP"`
		} `json:"status"`
	}
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	for pod, err := range kube.For[Pod](c, kube.Pods).WithLabel("app", "web").All(context.Background()) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(pod.Metadata.Name, pod.Status.PodIP)
	}
}

func ExampleResource_Apply() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	settings := kube.For[kube.Object](c, kube.ConfigMaps).WithName("settings")
	_, err = settings.Apply(context.Background(), "my-service", kube.Object{"data": kube.Object{"mode": "fast"}})
	var refusal *kube.StatusError
	if errors.Is(err, kube.ErrConflict) && errors.As(err, &refusal) {
		fmt.Println("another manager owns", refusal.Causes)
	} else if err != nil {
		log.Fatal(err)
	}
}

func ExampleResource_Update() {
	type Deployment struct {
		Spec struct {
			Template struct {
				Spec struct {
					Containers []struct {
						Name  string `json:"name"`
						Image string `json:"image"`
					} `json:"containers"`
				} `json:"spec"`
			} `json:"template"`
		} `json:"spec"`
	}
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	// The container keeps its ports, its probes and all other fields that are not declared.
	_, err = kube.For[Deployment](c, kube.Deployments).Update(context.Background(), "web", func(d *Deployment) error {
		d.Spec.Template.Spec.Containers[0].Image = "web:2"
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleResource_Watch() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	for event, err := range kube.For[struct{}](c, kube.ConfigMaps).Watch(context.Background(), &kube.WatchOptions{SendSynced: true}) {
		if err != nil {
			log.Fatal(err) // the watch has already retried whatever is worth retrying
		}
		if event.Type == kube.Synced {
			break
		}
		fmt.Println(event.Type, event.Key)
	}
}

func ExampleCache() {
	type ConfigMap struct{ Data map[string]string }
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	cache := kube.NewCache(kube.For[ConfigMap](c, kube.ConfigMaps), nil)
	go func() { _ = cache.Run(ctx) }() // WaitSynced and Err tell how it ended
	if err := cache.WaitSynced(ctx); err != nil {
		log.Fatal(err)
	}
	settings, _ := cache.Get(kube.Key{Namespace: c.Namespace(), Name: "settings"})
	fmt.Println(settings.Data["mode"])
}

// Wait for one ConfigMap, without decoding the others.
func ExampleCache_Changed() {
	type ConfigMap struct{ Data map[string]string }
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	cache := kube.NewCache(kube.For[ConfigMap](c, kube.ConfigMaps), nil)
	ended := make(chan error, 1)
	go func() { ended <- cache.Run(context.Background()) }()
	for {
		changed := cache.Changed() // before Get, so that no change is missed
		if settings, found := cache.Get(kube.Key{Namespace: c.Namespace(), Name: "settings"}); found {
			fmt.Println("the mode is", settings.Data["mode"])
			return
		}
		select {
		case <-changed:
		case err := <-ended:
			log.Fatal(err)
		}
	}
}

func ExampleClient_Lead() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err = c.Lead(ctx, kube.LeaseOptions{Name: "my-operator"}, func(ctx context.Context) error {
		return kube.For[kube.Object](c, kube.ConfigMaps).Reconcile(ctx, func(_ context.Context, key kube.Key, obj *kube.Object) error {
			if obj == nil {
				return nil // it is gone
			}
			fmt.Println("checked", key)
			stop() // a service would go on until a signal
			return kube.RequeueAfter(time.Hour)
		}, nil)
	})
	if ctx.Err() == nil {
		log.Fatal(err)
	}
}

func ExampleParseKubeconfig() {
	config, err := kube.ParseKubeconfig("", []byte(`
current-context: shop
contexts:
- {name: shop, context: {cluster: main, user: me, namespace: shop}}
clusters:
- {name: main, cluster: {server: "https://k8s.example.com"}}
users:
- {name: me, user: {token: not-for-logs}}
`))
	fmt.Println(config, err)
	// Output: kube.Config[server=https://k8s.example.com namespace=shop credentials=token] <nil>
}

func ExampleParsePath() {
	ref, err := kube.ParsePath("/apis/apps/v1/namespaces/shop/deployments/web/scale")
	fmt.Println(ref.Kind, ref.Namespace, ref.Name, ref.Subresource, err)
	// Output: apps/v1 Deployment shop web scale <nil>
}

func ExampleJSONPointer() {
	fmt.Println(kube.JSONPointer("metadata", "labels", "app.kubernetes.io/name"))
	// Output: /metadata/labels/app.kubernetes.io~1name
}

func ExampleOrCreate() {
	type Secret struct {
		Data map[string][]byte `json:"data"`
	}
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	// Any number of replicas can store their keys at once, whether or not the Secret exists.
	_, err = kube.For[Secret](c, kube.Secrets).Update(context.Background(), "state", func(s *Secret) error {
		if s.Data == nil {
			s.Data = map[string][]byte{}
		}
		s.Data["replica-1"] = []byte("ready")
		return nil
	}, kube.OrCreate())
	if err != nil {
		log.Fatal(err)
	}
}

// A change of a Secret wakes the ConfigMaps that name it. Each kind has one watch.
func ExampleCache_Reconcile() {
	type ConfigMap struct {
		Metadata kube.ObjectMeta
		Data     map[string]string
	}
	type Secret struct{ Metadata kube.ObjectMeta }
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	ctx, stop := context.WithTimeout(context.Background(), time.Second) // a service would wait for a signal
	defer stop()
	maps := kube.NewCache(kube.For[ConfigMap](c, kube.ConfigMaps), nil)
	secrets := kube.NewCache(kube.For[Secret](c, kube.Secrets), nil)
	go func() { _ = maps.Run(ctx) }() // Reconcile returns the error of either
	go func() { _ = secrets.Run(ctx) }()

	bySecret := maps.Index(func(m ConfigMap) []string { return []string{m.Data["secret"]} })
	users := secrets.Trigger(func(s Secret) []kube.Key { return bySecret.Keys(s.Metadata.Name) })
	err = maps.Reconcile(ctx, func(_ context.Context, key kube.Key, m *ConfigMap) error {
		if m != nil {
			_, found := secrets.Get(kube.Key{Namespace: key.Namespace, Name: m.Data["secret"]})
			fmt.Println(key, "has its Secret:", found)
		}
		return nil
	}, &kube.ReconcileOptions{Triggers: []kube.Trigger{users}})
	if ctx.Err() == nil {
		log.Print(err)
	}
}

func ExampleSetCondition() {
	var conditions []kube.Condition
	ready := kube.Condition{Type: "Ready", Status: "True", Reason: "Deployed"}
	fmt.Println(kube.SetCondition(&conditions, ready))
	fmt.Println(kube.SetCondition(&conditions, ready))
	found, _ := kube.FindCondition(conditions, "Ready")
	fmt.Println(found.Status)
	// Output:
	// true
	// false
	// True
}

func ExampleParseManifest() {
	objects, err := kube.ParseManifest([]byte(`
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: ConfigMapList
items:
- metadata: {name: settings, namespace: shop}
`))
	if err != nil {
		log.Fatal(err)
	}
	for _, obj := range objects {
		fmt.Println(obj.GetString("kind"), obj.Meta().Name)
	}
	// Output:
	// Namespace shop
	// ConfigMap settings
}

func ExampleClient_ApplyManifest() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	objects, err := kube.ParseManifest([]byte(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {mode: fast}}`))
	if err != nil {
		log.Fatal(err)
	}
	applied, err := c.ApplyManifest(context.Background(), "my-installer", objects)
	for _, obj := range applied {
		if obj != nil { // after a failure, some were not applied
			fmt.Println("applied", obj.Meta().Name)
		}
	}
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleClient_Lookup() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	kind, err := c.Lookup(context.Background(), "deploy")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(kind)
}

func ExampleResource_Exec() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	pods := kube.For[kube.Object](c, kube.Pods)
	err = pods.Exec(context.Background(), "db-0", []string{"psql", "--set", "ON_ERROR_STOP=1"}, &kube.StreamOptions{
		Stdin:  strings.NewReader("SELECT count(*) FROM orders;"),
		Stdout: os.Stdout,
		Stderr: os.Stderr,
	})
	var exit *kube.ExitError
	if errors.As(err, &exit) {
		fmt.Println("psql exited with", exit.Code)
	} else if err != nil {
		log.Fatal(err) // the query may or may not have run
	}
}

func ExampleResource_Attach() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	sizes := make(chan kube.TerminalSize, 1)
	sizes <- kube.TerminalSize{Width: 120, Height: 40}
	err = kube.For[kube.Object](c, kube.Pods).Attach(context.Background(), "console", &kube.StreamOptions{
		Stdin: os.Stdin, KeepStdinOpen: true, Stdout: os.Stdout, TTY: true, Resize: sizes,
	})
	if err != nil {
		log.Fatal(err)
	}
}

// An HTTP client whose requests all go to one port of a pod.
func ExampleResource_Dial() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	pods := kube.For[kube.Object](c, kube.Pods)
	web := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return pods.Dial(ctx, "web", 8080) },
	}}
	resp, err := web.Get("http://web/healthz")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	fmt.Println(resp.Status)
}

// Forward a local port to a pod, as kubectl port-forward does.
func ExampleResource_Dial_forward() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	forward := func(local net.Conn) error {
		defer func() { _ = local.Close() }()
		remote, err := kube.For[kube.Object](c, kube.Pods).Dial(context.Background(), "db-0", 5432)
		if err != nil {
			return err
		}
		defer func() { _ = remote.Close() }()
		// There is no half-close, so the end of either direction ends both.
		ended := make(chan error, 2)
		pipe := func(to, from net.Conn) {
			_, err := io.Copy(to, from)
			ended <- err
		}
		go pipe(remote, local)
		go pipe(local, remote)
		return <-ended
	}

	listener, err := net.Listen("tcp", "127.0.0.1:5432")
	if err != nil {
		log.Fatal(err)
	}
	for {
		local, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go func() {
			if err := forward(local); err != nil {
				log.Print(err)
			}
		}()
	}
}

func ExampleResource_Logs() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	lines, err := kube.For[kube.Object](c, kube.Pods).Logs(context.Background(), "web", &kube.LogOptions{
		Since: time.Now().Add(-time.Hour), Timestamps: true, LimitBytes: 1 << 20,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = lines.Close() }()
	if _, err := io.Copy(os.Stdout, lines); err != nil {
		log.Fatal(err)
	}
}

func TestExamples(t *testing.T) {
	p, c, dir := testkit.Plane(t), kubetest.Client(t), t.TempDir()
	t.Setenv("KUBECONFIG", writeFile(t, filepath.Join(dir, "config"), p.KubeconfigFor(p.URL, p.AdminToken, c.Namespace())))
	deployments := kube.For[kube.Object](c, kube.Deployments)
	must(deployments.Create(t.Context(), object(t, deploymentJSON)))(t)
	must(kube.For[kube.Object](c, kube.Pods).Create(t.Context(), object(t, podJSON)))(t)
	stdout := os.Stdout
	os.Stdout = must(os.Create(filepath.Join(dir, "out")))(t)
	for _, example := range []func(){Example, ExampleResource_Apply, ExampleResource_Update, ExampleResource_Watch, ExampleCache, ExampleCache_Changed, ExampleClient_Lead} {
		example()
	}
	stdout, os.Stdout = os.Stdout, stdout
	check(t, stdout.Close())
	equal(t, string(must(os.ReadFile(stdout.Name()))(t)), fmt.Sprintf("web \nADDED %s/settings\nfast\nthe mode is fast\nchecked %[1]s/settings\n", c.Namespace()))
	contains(t, field(t, must(deployments.Get(t.Context(), "web"))(t), "spec"), "web:2")
}

func TestUpdateExample(t *testing.T) {
	p, c, dir := testkit.Plane(t), kubetest.Client(t), t.TempDir()
	t.Setenv("KUBECONFIG", writeFile(t, filepath.Join(dir, "config"), p.KubeconfigFor(p.URL, p.AdminToken, c.Namespace())))
	ExampleOrCreate()
	state := must(kube.For[kube.Object](c, kube.Secrets).Get(t.Context(), "state"))(t)
	equal(t, field(t, state, "data"), `{"replica-1":"cmVhZHk="}`)
}

func TestManifestExamples(t *testing.T) {
	p, c, dir := testkit.Plane(t), kubetest.Client(t), t.TempDir()
	t.Setenv("KUBECONFIG", writeFile(t, filepath.Join(dir, "config"), p.KubeconfigFor(p.URL, p.AdminToken, c.Namespace())))
	stdout, out := os.Stdout, must(os.Create(filepath.Join(dir, "out")))(t)
	os.Stdout = out
	ExampleClient_ApplyManifest()
	ExampleClient_Lookup()
	os.Stdout = stdout
	check(t, out.Close())
	equal(t, string(must(os.ReadFile(out.Name()))(t)), "applied settings\napps/v1 Deployment\n")
}
