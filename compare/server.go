package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/work"
	"github.com/kube/kube/internal/controlplane"
)

// A server is a running control plane. Its exported fields are what -keep saves.
type server struct {
	URL, Token string
	CA         []byte
	Dir        string // a folder that goes away with the server
	PIDs       []int
	Versions   string

	client     *kube.Client
	replayFrom string // a resourceVersion
}

// openServer returns the server that a file describes, or a new one if there is no path.
func openServer(path string) (s *server, stop func()) {
	if path == "" {
		return startServer()
	}
	s = &server{}
	work.Check(json.Unmarshal(work.Must(os.ReadFile(path)), s))
	s.connect()
	return s, s.client.Close
}

// startServer uses etcd 3.6, without which an informer cannot use streaming lists.
func startServer() (s *server, stop func()) {
	if os.Getenv("CONTROLPLANE_ETCD") == "" {
		log.Print("building etcd")
		goTool("../internal/controlplane/etcd", nil, "build", "-o", programPath("etcd"), ".")
		work.Check(os.Setenv("CONTROLPLANE_ETCD", programPath("etcd")))
	}
	plane := work.Must(controlplane.Start(context.Background(), os.Stderr, controlplane.Options{}))
	s = &server{URL: plane.URL, Token: plane.AdminToken, CA: plane.CA.PEM, Dir: plane.Path(""), PIDs: plane.PIDs()}
	s.connect()
	etcd, _, _ := strings.Cut(string(work.Must(exec.Command(os.Getenv("CONTROLPLANE_ETCD"), "--version").Output())), "\n")
	s.Versions = fmt.Sprintf("Kubernetes %s, etcd %s",
		work.Must(s.client.ServerVersion(context.Background())).GitVersion, strings.TrimPrefix(etcd, "etcd Version: "))
	return s, plane.Stop
}

// keepServer seeds a server for the tasks, describes it in a file, and waits for a signal.
func keepServer(path string, tasks []task) {
	s, stop := startServer()
	defer stop()
	s.seedFor(tasks)
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer cancel()
	work.Check(os.WriteFile(path, work.Must(json.Marshal(s)), 0o600))
	log.Printf("ready for -reuse %s; stop it with Ctrl-C or kill %d", path, os.Getpid())
	<-ctx.Done()
	work.Check(os.Remove(path))
}

func (s *server) connect() {
	s.client = work.Must(kube.NewClient(&kube.Config{Server: s.URL, CAData: s.CA, Token: s.Token}))
}

func (s *server) address() string { return strings.TrimPrefix(s.URL, "https://") }

// kubeconfig writes a kubeconfig that reaches the server at url, and returns its path.
func (s *server) kubeconfig(url string) string {
	path := filepath.Join(s.Dir, fmt.Sprint("kubeconfig-", os.Getpid()))
	work.Check(os.WriteFile(path, controlplane.Kubeconfig(url, s.CA, s.Token, "default"), 0o600))
	return path
}

// collectGarbage returns when the API server has collected its garbage, which it does
// for a heap profile. A collection takes about as much CPU as a list.
func (s *server) collectGarbage() {
	resp := work.Must(s.client.Do(work.Must(http.NewRequest(http.MethodGet, "/debug/pprof/heap?gc=1", nil))))
	work.Check(kube.CheckResponse(resp))
	work.Must(io.Copy(io.Discard, resp.Body))
	work.Check(resp.Body.Close())
}

// cpu returns the user and system seconds that the API server and etcd have used.
func (s *server) cpu() float64 {
	const ticksPerSecond = 100 // fixed in /proc, whatever the kernel's own rate
	ticks := 0
	for _, pid := range s.PIDs {
		stat := string(work.Must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))))
		fields := strings.Fields(stat[strings.LastIndex(stat, ")")+1:]) // from the third on
		ticks += work.Must(strconv.Atoi(fields[11])) + work.Must(strconv.Atoi(fields[12]))
	}
	return float64(ticks) / ticksPerSecond
}
