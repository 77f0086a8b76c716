package kube_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

const execV1 = "client.authentication.k8s.io/v1"

// actAsPlugin is this program as a credential plugin. It notes its run in the
// folder args[0], and then prints the file "output" there, or does what that says.
func actAsPlugin(args []string) int {
	text, readErr := os.ReadFile(filepath.Join(args[0], "output"))
	runs, openErr := os.OpenFile(filepath.Join(args[0], "runs"), os.O_APPEND|os.O_WRONLY, 0)
	_, writeErr := fmt.Fprintln(runs, args[1:], os.Getenv("PLUGIN_SETTING"), os.Getenv("KUBERNETES_EXEC_INFO"))
	if err := errors.Join(readErr, openErr, writeErr); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	for string(text) == "wait" || len(text) == 0 { // as for a login
		time.Sleep(10 * time.Millisecond)
		text, _ = os.ReadFile(filepath.Join(args[0], "output"))
	}
	output := string(text)
	switch output {
	case "hang":
		<-time.After(time.Hour)
	case "fail":
		fmt.Fprintln(os.Stderr, "please log in", strings.Repeat("!", 1<<20))
		return 3
	case "flood":
		for {
			fmt.Print(strings.Repeat("x", 4096))
		}
	}
	fmt.Print(output)
	return 0
}

type plugin struct {
	t      *testing.T
	dir    string
	config *kube.Config
}

func newPlugin(t *testing.T) plugin {
	p, dir := testkit.Plane(t), t.TempDir()
	writeFile(t, filepath.Join(dir, "runs"), "")
	return plugin{t, dir, &kube.Config{Server: p.URL, CAData: p.CA.PEM, Exec: &kube.ExecPlugin{
		APIVersion: execV1, Command: must(os.Executable())(t), Args: []string{"credential-plugin", dir}, Env: []string{"GORACE=atexit_sleep_ms=0"},
	}}}
}

func (p plugin) prints(output string) { writeFile(p.t, filepath.Join(p.dir, "output"), output) }

func (p plugin) gives(status kube.Object) {
	p.prints(string(must(json.Marshal(kube.Object{"apiVersion": p.config.Exec.APIVersion, "kind": "ExecCredential", "status": status}))(p.t)))
}

func (p plugin) log() string { return string(must(os.ReadFile(filepath.Join(p.dir, "runs")))(p.t)) }

func (p plugin) runs() int { return strings.Count(p.log(), "\n") }

func TestPluginRunsOnceForManyRequests(t *testing.T) {
	t.Parallel()
	p := newPlugin(t)
	p.gives(kube.Object{"token": testkit.Plane(t).AdminToken, "expirationTimestamp": time.Now().Add(time.Hour)})
	c := kubetest.Connect(t, p.config)
	equal(t, p.runs(), 0)
	var requests sync.WaitGroup
	for range 100 {
		requests.Go(func() { must(review(t.Context(), c))(t) })
	}
	requests.Wait()
	equal(t, p.runs(), 1)
}

func TestPluginRunsAgainWhenItsCredentialIsNoUse(t *testing.T) {
	t.Parallel()
	p, plane := newPlugin(t), testkit.Plane(t)
	c := kubetest.Connect(t, p.config)
	p.gives(kube.Object{"token": "rejected"})
	fails(t, errOf(review(t.Context(), c)), kube.ErrUnauthorized)
	equal(t, p.runs(), 2)
	for i, user := range []string{"first", "second"} {
		cert, key := plane.CA.Issue(user)
		p.gives(kube.Object{"clientCertificateData": string(cert), "clientKeyData": string(key), "expirationTimestamp": time.Now().Add(-time.Second)})
		equal(t, whoAmI(t, c).GetString("username"), user)
		equal(t, p.runs(), 3+i)
	}
}

func TestWhatAPluginIsGiven(t *testing.T) {
	t.Parallel()
	p, plane := newPlugin(t), testkit.Plane(t)
	ca := base64.StdEncoding.EncodeToString(plane.CA.PEM)
	p.config = must(kube.ParseKubeconfig("", []byte(kubeconfigWith(
		"server: '"+plane.URL+"', certificate-authority-data: "+ca+", extensions: [{name: client.authentication.k8s.io/exec, extension: {k: 1}}]",
		"exec: {apiVersion: client.authentication.k8s.io/v1beta1, interactiveMode: Never, provideClusterInfo: true, command: "+strconv.Quote(p.config.Exec.Command)+
			", args: [credential-plugin, "+strconv.Quote(p.dir)+", '$HOME; `id` *'], env: [{name: PLUGIN_SETTING, value: a=b}]}"))))(t)
	p.gives(kube.Object{"token": plane.AdminToken})
	equal(t, whoAmI(t, kubetest.Connect(t, p.config)).GetString("username"), "admin")
	equal(t, p.log(), "[$HOME; `id` *] a=b "+`{"apiVersion":"client.authentication.k8s.io/v1beta1","kind":"ExecCredential","spec":{"cluster":`+
		`{"server":"`+plane.URL+`","certificate-authority-data":"`+ca+`","config":{"k":1}},"interactive":false}}`+"\n")
	p.config.ForbidExec = true
	fails(t, errOf(kube.NewClient(p.config)), nil, "ForbidExec")
}

func TestPluginMayAnswerInYAMLAndWithoutAKind(t *testing.T) {
	t.Parallel()
	p := newPlugin(t)
	p.prints("apiVersion: " + execV1 + "\nstatus:\n  token: " + testkit.Plane(t).AdminToken)
	equal(t, whoAmI(t, kubetest.Connect(t, p.config)).GetString("username"), "admin")
}

func TestPluginFailures(t *testing.T) {
	p := newPlugin(t)
	stderr := must(os.Create(filepath.Join(t.TempDir(), "stderr")))(t)
	defer func(old *os.File) {
		os.Stderr = old
		check(t, stderr.Close())
		contains(t, string(must(os.ReadFile(stderr.Name()))(t)), "please log in")
	}(os.Stderr)
	os.Stderr = stderr
	c := kubetest.Connect(t, p.config)
	const head = `{"kind":"ExecCredential","apiVersion":"` + execV1 + `",`
	for output, want := range map[string]string{
		"fail":     "exit status 3: please log in",
		"flood":    "more than 1 MiB",
		"hunter22": "not an ExecCredential",
		`{"kind":"ExecCredential","apiVersion":"v0","status":{"token":"hunter22"}}`: `apiVersion "v0"`,
		`{"kind":"Secret","apiVersion":"` + execV1 + `"}`:                           "not of kind ExecCredential",
		head + `"status":{}}`:                           "neither a token nor",
		head + `"status":{"clientKeyData":"hunter22"}}`: "its client certificate",
		head + `"status":{"token":"hunter22\nx"}}`:      "line break",
	} {
		p.prints(output)
		runs := p.runs()
		_, err := c.ServerVersion(t.Context())
		fails(t, err, nil, "credential plugin", want)
		lacks(t, fmt.Sprint(err), "hunter22", strings.Repeat("!", 10_000))
		equal(t, p.runs(), runs+1)
	}
	p.config.Exec.Command, p.config.Exec.InstallHint = filepath.Join(p.dir, "missing"), "get it from your provider"
	fails(t, errOf(review(t.Context(), kubetest.Connect(t, p.config))), os.ErrNotExist, "get it from your provider")

	defer func(stdin *os.File) { os.Stdin = stdin }(os.Stdin)
	os.Stdin, p.config.Exec.InteractiveMode = nil, "Always"
	fails(t, errOf(review(t.Context(), kubetest.Connect(t, p.config))), nil, "no terminal")
}

func TestPluginOutlivesTheRequestThatStartedIt(t *testing.T) {
	t.Parallel()
	p := newPlugin(t)
	p.config.Timeouts.Read = 500 * time.Millisecond
	c := kubetest.Connect(t, p.config)
	p.prints("wait")
	stop := testkit.Go(t, func(ctx context.Context) error { return errOf(review(ctx, c)) })
	eventually(t, "the plugin to start", func() bool { return p.runs() == 1 })
	fails(t, stop(), context.Canceled, "credential plugin")
	w := startWatch(t, kube.For[kube.Object](c, kube.Namespaces).WithName("default"), kube.WatchOptions{})
	eventually(t, "the watch to retry", func() bool { return w.totals().Errors > 0 })
	p.gives(kube.Object{"token": testkit.Plane(t).AdminToken})
	w.expect("ADDED default")
	equal(t, p.runs(), 1)
}

func TestHungPluginObeysTimeoutsAndClose(t *testing.T) {
	t.Parallel()
	p := newPlugin(t)
	p.prints("hang")
	c, ended := kubetest.Connect(t, p.config), make(chan error)
	go func() { ended <- errOf(review(t.Context(), c)) }()
	eventually(t, "the plugin to start", func() bool { return p.runs() == 1 })
	c.Close()
	fails(t, testkit.Receive(t, ended), nil, "closed")
	fails(t, errOf(review(t.Context(), c)), nil, "closed")
	equal(t, p.runs(), 1)

	p.config.Timeouts.Create = 100 * time.Millisecond
	fails(t, errOf(review(t.Context(), kubetest.Connect(t, p.config))), kube.ErrTimeout, "nothing was sent", "Timeouts.Create")
}
