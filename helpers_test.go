package kube_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "credential-plugin" {
		os.Exit(actAsPlugin(os.Args[2:]))
	}
	testkit.Main(m)
}

type configMap struct {
	Metadata kube.ObjectMeta   `json:"metadata"`
	Data     map[string]string `json:"data,omitzero"`
}

func newMap(name string, pairs ...string) configMap {
	m := configMap{Metadata: kube.ObjectMeta{Name: name}, Data: map[string]string{}}
	for i := 0; i < len(pairs); i += 2 {
		m.Data[pairs[i]] = pairs[i+1]
	}
	return m
}

func configMaps(c *kube.Client) kube.Resource[configMap] {
	return kube.For[configMap](c, kube.ConfigMaps)
}

func names(objects []configMap) (all []string) {
	for _, m := range objects {
		all = append(all, m.Metadata.Name)
	}
	return all
}

// must gives a value whose error would spoil the rest of the test, as in must(f())(t).
func must[T any](v T, err error) func(testing.TB) T { return testkit.Must(v, err) }

func errOf[T any](_ T, err error) error { return err }

func object(t testing.TB, text string) (o kube.Object) {
	t.Helper()
	check(t, json.Unmarshal([]byte(text), &o))
	return o
}

func merge(text string) kube.Patch { return kube.MergePatch(json.RawMessage(text)) }

var (
	check      = testkit.Check
	eventually = testkit.Eventually
)

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// fails checks that there is an error, that it is target unless that is nil, and
// that its text has all the parts.
func fails(t testing.TB, err, target error, parts ...string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		t.Errorf("got error %v, want %v %q", err, target, parts)
		return
	}
	contains(t, err.Error(), parts...)
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from: %s", part, text)
		}
	}
}

func lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q shows in: %s", part, text)
		}
	}
}

// writeFile replaces a file at once, and returns its path.
func writeFile[S string | []byte](t testing.TB, path string, content S) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path+".new", []byte(content), 0o600))
	check(t, os.Rename(path+".new", path))
	return path
}

// journal is a list that several goroutines may add to.
type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(entry T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

func (j *journal[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return append([]T(nil), j.entries...)
}

func (j *journal[T]) count(match func(T) bool) (n int) {
	for _, entry := range j.all() {
		if match(entry) {
			n++
		}
	}
	return n
}

type logbook struct{ journal[string] }

func (l *logbook) Write(p []byte) (int, error) {
	l.add(string(p))
	return len(p), nil
}

func (l *logbook) String() string { return strings.Join(l.all(), "") }

func (l *logbook) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// spy notes the requests that clients made from config send.
func spy(config *kube.Config) *journal[*http.Request] {
	seen := &journal[*http.Request]{}
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			seen.add(req)
			return next.RoundTrip(req)
		})
	}
	return seen
}

// faulty returns a client whose requests never reach a network, for faults and for
// synctest's clock.
func faulty(t testing.TB, fault roundTripper, adjust ...func(*kube.Config)) *kube.Client {
	config := &kube.Config{Server: "https://127.0.0.1:1", WrapTransport: func(http.RoundTripper) http.RoundTripper { return fault }}
	for _, f := range adjust {
		f(config)
	}
	return kubetest.Connect(t, config)
}

func answer(code int, body string, header ...string) (*http.Response, error) {
	resp := &http.Response{StatusCode: code, Body: io.NopCloser(strings.NewReader(body)), Header: http.Header{}}
	for i := 0; i < len(header); i += 2 {
		resp.Header.Add(header[i], header[i+1])
	}
	return resp, nil
}

// hanging answers with text, and then with nothing until the request ends.
func hanging(ctx context.Context, text string) (*http.Response, error) {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { _ = w.CloseWithError(ctx.Err()) })
	return &http.Response{StatusCode: 200, Body: io.NopCloser(io.MultiReader(bytes.NewBufferString(text), r))}, nil
}

func serveTLS(t testing.TB, ca *controlplane.Authority, handler http.HandlerFunc) *httptest.Server {
	s := httptest.NewUnstartedServer(handler)
	s.TLS, s.Config.ErrorLog = ca.ServerTLS(), log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func isWatch(req *http.Request) bool { return req.URL.Query().Has("watch") }

func bothProtocols(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { test(t, true) })
}

// widgets installs a custom resource that takes any fields, in two versions.
func widgets(t testing.TB, c *kube.Client) kube.Kind {
	t.Helper()
	crd := object(t, string(must(os.ReadFile(filepath.Join(testkit.Root(t), "testdata", "widgets.json")))(t)))
	must(kube.For[kube.Object](c, kube.CustomResourceDefinitions).Apply(t.Context(), "test", crd))(t)
	kind := kube.Kind{Group: "example.com", Version: "v1", Name: "Widget", Plural: "widgets", Namespaced: true}
	eventually(t, "widgets to be served", func() bool {
		preferred, _ := c.Resolve(t.Context(), kube.Kind{Group: kind.Group, Name: kind.Name})
		return preferred == kind && errOf(kube.For[kube.Object](c, kind).List(t.Context())) == nil
	})
	return kind
}

const deploymentJSON = `{"metadata":{"name":"web"},"spec":{"replicas":2,"selector":{"matchLabels":{"app":"web"}},"template":{
		"metadata":{"labels":{"app":"web"}},"spec":{"containers":[
			{"name":"web","image":"web:1","args":["-v"],"env":[{"name":"A","value":"1"}]},
			{"name":"proxy","image":"proxy:1","ports":[{"containerPort":15001}]}]}}}}`

const podJSON = `{"metadata":{"name":"web","labels":{"app":"web"}},"spec":{"containers":[{"name":"web","image":"web:1"}]}}`

func review(ctx context.Context, c *kube.Client) (kube.Object, error) {
	return kube.For[kube.Object](c, kube.SelfSubjectReviews).Create(ctx, kube.Object{})
}

// whoAmI returns the user as the server sees it.
func whoAmI(t *testing.T, c *kube.Client) kube.Object {
	t.Helper()
	answer, err := review(t.Context(), c)
	check(t, err)
	return object(t, field(t, answer, "status", "userInfo"))
}

// refuse answers the next n matching requests with a status code.
func refuse(n int32, code int, match func(*http.Request) bool) func(http.ResponseWriter, *http.Request) bool {
	var seen atomic.Int32
	return func(w http.ResponseWriter, req *http.Request) bool {
		if !match(req) || seen.Add(1) > n {
			return false
		}
		http.Error(w, "injected fault", code)
		return true
	}
}

// verbs makes one call for each of the timeouts.
func verbs(ctx context.Context, c *kube.Client) map[string]func() error {
	maps, pods := configMaps(c), kube.For[kube.Object](c, kube.Pods)
	return map[string]func() error{
		"Get":    func() error { return errOf(maps.Get(ctx, "a")) },
		"List":   func() error { return errOf(maps.List(ctx)) },
		"Create": func() error { return errOf(maps.Create(ctx, newMap("a"))) },
		"Patch":  func() error { return errOf(maps.Patch(ctx, "a", merge(`{}`))) },
		"Apply":  func() error { return errOf(maps.Apply(ctx, "m", newMap("a"))) },
		"Delete": func() error { return maps.Delete(ctx, "a") },
		"Follow": func() error { return errOf(pods.Logs(ctx, "a", &kube.LogOptions{Follow: true})) },
	}
}

// fill creates n objects, named in order, from a template.
func fill(t testing.TB, r kube.Resource[kube.Object], n int, template kube.Object) {
	var writers sync.WaitGroup
	for w := range 8 {
		writers.Go(func() {
			for i := w; i < n; i += 8 {
				if _, err := r.WithName(fmt.Sprintf("n%04d", i)).Create(t.Context(), template); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
}

func eventIn(namespace string) kube.Object {
	return kube.Object{"involvedObject": kube.Object{"namespace": namespace}}
}

var seeded = testkit.SeedFlag()

// relayed returns a direct client, and one in the same namespace behind a relay.
func relayed(t *testing.T, p *controlplane.Plane, http2 bool) (direct, through *kube.Client, relay *controlplane.Relay) {
	config := testkit.Config(t, p)
	relay, relayedConfig := testkit.Relay(t, p, config, http2)
	return kubetest.Connect(t, config), kubetest.Connect(t, relayedConfig), relay
}

// during keeps a relay's clients away while change runs.
func during(relay *controlplane.Relay, change func()) {
	relay.Intercept(refuse(1<<30, http.StatusTooManyRequests, func(*http.Request) bool { return true }))
	relay.Cut()
	change()
	relay.Intercept(nil)
}

func isPatch(req *http.Request) bool { return req.Method == http.MethodPatch }

// field returns the JSON at a path.
func field(t testing.TB, o kube.Object, path ...string) string {
	value, _ := o.Get(path...)
	return string(must(json.Marshal(value))(t))
}

type sized struct {
	Spec struct {
		Size int `json:"size"`
	} `json:"spec"`
}

func setSize(t *testing.T, r kube.Resource[sized], name, size string) {
	must(kube.As[kube.Object](r).WithName(name).Apply(t.Context(), "m", object(t, `{"spec":{"size":`+size+`}}`)))(t)
}

// pass lets time go by on synctest's clock.
func pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

// kubeconfigWith returns a kubeconfig whose cluster, on line 3, and user, on line 4,
// have these fields.
func kubeconfigWith(cluster, user string) string {
	return "current-context: x\ncontexts: [{name: x, context: {cluster: c, user: u}}]\n" +
		"clusters: [{name: c, cluster: {" + cluster + "}}]\nusers: [{name: u, user: {" + user + "}}]\n"
}

type mapEvent = kube.WatchEvent[configMap]

// isNot checks that err is not target.
func isNot(t testing.TB, err, target error) {
	t.Helper()
	if errors.Is(err, target) {
		t.Errorf("got error %v, which should not be %v", err, target)
	}
}

// inRange checks that a number or a duration is from low to high.
func inRange[N ~int | ~int32 | ~int64](t testing.TB, what string, got, low, high N) {
	t.Helper()
	if got < low || got > high {
		t.Errorf("%s: got %v, want %v to %v", what, got, low, high)
	}
}

// statusJSON is a Status as the server sends it. Details is JSON, or empty for none.
func statusJSON(code int, reason, message, details string) string {
	if details != "" {
		details = `,"details":` + details
	}
	return fmt.Sprintf(`{"kind":"Status","code":%d,"reason":%q,"message":%q%s}`, code, reason, message, details)
}

// pageJSON is a page of a list with the order of keys that built-in kinds have.
func pageJSON(version, next string, items ...string) string {
	return fmt.Sprintf(`{"metadata":{"resourceVersion":%q,"continue":%q},"items":[%s]}`, version, next, strings.Join(items, ","))
}

// unfinishedPageJSON is pageJSON up to the end of its last item.
func unfinishedPageJSON(version, next string, items ...string) string {
	return strings.TrimSuffix(pageJSON(version, next, items...), "]}")
}

// slowly answers with text, is silent for a while, and then ends with err.
func slowly(req *http.Request, text string, silence time.Duration, err error) (*http.Response, error) {
	return &http.Response{StatusCode: 200, Body: io.NopCloser(io.MultiReader(strings.NewReader(text), silentReader{req.Context(), silence, err}))}, nil
}

type silentReader struct {
	ctx     context.Context
	silence time.Duration
	err     error
}

func (r silentReader) Read([]byte) (int, error) {
	select {
	case <-r.ctx.Done():
		return 0, r.ctx.Err()
	case <-time.After(r.silence):
		return 0, r.err
	}
}

// vendorWithout copies the library into a new module, as the README says, and leaves
// out the families for which deleted is true. It returns the module's folder.
func vendorWithout(t *testing.T, deleted func(family string) bool) string {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "go.mod"), "module service\n\ngo 1.25\n")
	for _, name := range must(filepath.Glob(filepath.Join(testkit.Root(t), "*.go")))(t) {
		prefix, _, _ := strings.Cut(strings.TrimSuffix(filepath.Base(name), ".go"), "_")
		if _, isFamily := familyNeeds[prefix]; !strings.HasSuffix(name, "_test.go") && (!isFamily || !deleted(prefix)) {
			writeFile(t, filepath.Join(dir, "internal", "kube", filepath.Base(name)), must(os.ReadFile(name))(t))
		}
	}
	return dir
}

// goTool returns a go command that needs no network.
func goTool(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off", "GOFLAGS=-trimpath -buildvcs=false")
	return cmd
}
