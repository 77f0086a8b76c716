// These tests use only the public API, and each file is named after the source file that it tests.
//
// To prove behaviour, use a real server: kubetest.Client(t) has a namespace of its own on a shared one.
// spy records its requests, relayed lets a test cut its connections, and fill creates many objects.
// For a timer, or a fault that a real server cannot show, call faulty inside synctest.Test. Its function
// returns respond, hanging or slowly, with bodies from pageJSON, itemJSON, eventLine or statusJSON.
// There, pass(d) moves the clock. Elsewhere, wait with testkit.Eventually or testkit.Receive, and never sleep.
// must(f())(t) and check end a test on an error. fails(t, errOf(f()), want, "text") expects one.
// equal and inRange compare. A journal collects values from any goroutine, and a logbook collects the log.
// startWatch runs a watch for expect and connected. seeded gives random numbers that -seed changes.

package kube_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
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

// The helpers that the root and test/ share are in testkit. These are their short names.
type (
	configMap    = testkit.ConfigMap
	roundTripper = testkit.RoundTripper
)

const (
	deploymentJSON = testkit.DeploymentJSON
	podJSON        = testkit.PodJSON
	podOnANode     = testkit.PodOnANode
)

var (
	check        = testkit.Check
	configMaps   = testkit.ConfigMaps
	contains     = testkit.Contains
	eventually   = testkit.Eventually
	fails        = testkit.Fails
	faulty       = testkit.Faulty
	field        = testkit.Field
	hanging      = testkit.Hanging
	inUTF16      = testkit.InUTF16
	isNot        = testkit.IsNot
	isWatch      = testkit.IsWatch
	lacks        = testkit.Lacks
	manyContexts = testkit.ManyContexts
	merge        = testkit.Merge
	names        = testkit.Names
	object       = testkit.Object
	respond      = testkit.Respond
	review       = testkit.Review
	whoAmI       = testkit.WhoAmI
	widgets      = testkit.Widgets
)

var seeded = testkit.SeedFlag()

// must gives a value whose error would spoil the rest of the test, as in must(f())(t).
func must[T any](v T, err error) func(testing.TB) T { return testkit.Must(v, err) }

func errOf[T any](v T, err error) error { return testkit.ErrOf(v, err) }

func writeFile[S string | []byte](t testing.TB, path string, content S) string {
	t.Helper()
	return testkit.WriteFile(t, path, content)
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	testkit.NoDiff(t, cmp.Diff(want, got))
}

func newMap(name string, pairs ...string) configMap {
	m := configMap{Metadata: kube.ObjectMeta{Name: name}, Data: map[string]string{}}
	for i := 0; i < len(pairs); i += 2 {
		m.Data[pairs[i]] = pairs[i+1]
	}
	return m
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

func serveTLS(t testing.TB, ca *controlplane.Authority, handler http.HandlerFunc) *httptest.Server {
	s := httptest.NewUnstartedServer(handler)
	s.TLS, s.Config.ErrorLog = ca.ServerTLS(), log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func bothProtocols(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { test(t, true) })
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
	case <-elapsed(r.silence):
		return 0, r.err
	}
}

// elapsed is time.After without a timer for a wait that is over. The function of that name in retry.go says why.
func elapsed(d time.Duration) <-chan time.Time {
	if d > 0 {
		return time.After(d)
	}
	ready := make(chan time.Time)
	close(ready)
	return ready
}

// goTool returns a go command that needs no network. It sets no build flag, so that it
// finds the standard library in the build cache.
func goTool(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off", "GOFLAGS=-buildvcs=false")
	return cmd
}

// watching is a watch that runs beside a test.
type watching[T any] struct {
	t        *testing.T
	events   chan kube.WatchEvent[T]
	ended    chan error
	reports  journal[kube.WatchReport]
	problems journal[error]
}

func startWatch[T any](t *testing.T, r kube.Resource[T], opts kube.WatchOptions) *watching[T] {
	w := &watching[T]{t: t, events: make(chan kube.WatchEvent[T], 10_000), ended: make(chan error, 1)}
	opts.OnReport, opts.OnError = w.reports.add, w.problems.add
	if opts.RetryDelay == 0 {
		opts.RetryDelay = 10 * time.Millisecond
	}
	testkit.Go(t, func(ctx context.Context) error {
		for event, err := range r.Watch(ctx, &opts) {
			if err != nil {
				w.ended <- err
			} else {
				w.events <- event
			}
		}
		return nil
	})
	return w
}

// expect checks the next events, written as "ADDED name", and returns the last.
func (w *watching[T]) expect(want ...string) (event kube.WatchEvent[T]) {
	w.t.Helper()
	for _, want := range want {
		event = testkit.Receive(w.t, w.events)
		if got := strings.TrimSpace(fmt.Sprint(event.Type, " ", event.Key.Name)); got != want {
			w.t.Fatalf("got event %q, want %q", got, want)
		}
	}
	return event
}

func (w *watching[T]) end() error { return testkit.Receive(w.t, w.ended) }

func (w *watching[T]) count(typ kube.ReportType) int {
	return w.reports.count(func(r kube.WatchReport) bool { return r.Type == typ })
}

func (w *watching[T]) missed() (n int) {
	for _, r := range w.reports.all() {
		n += r.Missed
	}
	return n
}

func (w *watching[T]) connected(times int) {
	w.t.Helper()
	eventually(w.t, "the watch to connect", func() bool { return w.count(kube.WatchConnected) >= times })
}

func (w *watching[T]) delays() (delays []time.Duration) {
	for _, r := range w.reports.all() {
		if r.Delay > 0 {
			delays = append(delays, r.Delay)
		}
	}
	return delays
}

const emptyList = `{"metadata":{"resourceVersion":"start"},"items":[]}`

func itemJSON(name, version string) string {
	return `{"metadata":{"name":"` + name + `","resourceVersion":"` + version + `"}}`
}

func eventLine(typ, name, version string) string {
	return `{"type":"` + typ + `","object":` + itemJSON(name, version) + "}\n"
}

// faultyStreams watches an empty collection whose nth stream is what stream gives.
func faultyStreams(t *testing.T, opts kube.WatchOptions, stream func(n int, req *http.Request) (*http.Response, error)) *watching[configMap] {
	var n atomic.Int32
	return startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		if isWatch(req) {
			return stream(int(n.Add(1)), req)
		}
		return respond(200, emptyList)
	})), opts)
}

// scripted returns a resource whose watch brings what is written to the pipe. It
// gives the queue more events, and more exact timing, than a server could.
func scripted(t *testing.T, kind kube.Kind) (kube.Resource[configMap], func(typ, name string, version int)) {
	r, w := io.Pipe()
	c := faulty(t, func(req *http.Request) (*http.Response, error) {
		if !isWatch(req) {
			return respond(200, emptyList)
		}
		context.AfterFunc(req.Context(), func() { _ = r.Close() })
		return &http.Response{StatusCode: 200, Body: r}, nil
	})
	return kube.For[configMap](c, kind), func(typ, name string, version int) {
		_, _ = io.WriteString(w, eventLine(typ, name, strconv.Itoa(version))) // fails once the watch has ended
	}
}

var untiring = &kube.WatchOptions{IdleTimeout: -1, Relist: -1, ServerTimeout: 1000 * time.Hour}

// watchTotals counts what a watch has told its OnReport and OnError.
type watchTotals struct{ Errors, Delays, Relists, Missed, GaveUp int }

func (w *watching[T]) totals() watchTotals {
	return watchTotals{len(w.problems.all()), len(w.delays()), w.count(kube.WatchRelisted), w.missed(), w.count(kube.WatchGaveUp)}
}

// isFullList tells a list from a watch, and from the one-item list before a resume.
func isFullList(req *http.Request) bool { return !isWatch(req) && req.URL.Query().Get("limit") != "1" }
