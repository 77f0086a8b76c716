package kubetest

import (
	"slices"
	"sync"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
)

// Options configures [Start].
type Options struct {
	// Controllers adds kube-controller-manager. Then owned objects are garbage
	// collected, namespaces finish deleting, and Deployments, StatefulSets and Jobs
	// get their Pods. The program is found or fetched along with kube-apiserver,
	// except that setup-envtest does not have it.
	Controllers bool
	// Flags are added to those of kube-apiserver. Paths in them must be absolute.
	Flags []string
}

// Server is a control plane that belongs to one test. It is safe for concurrent use.
type Server struct {
	mu    sync.Mutex // held while the plane's programs are started or ended
	plane *controlplane.Plane
}

// Start starts a server, which stops when the test ends. Use it for a test that
// needs options, restarts the server, or must not see other tests' objects.
// Nil options mean the defaults.
func Start(t testing.TB, opts *Options) *Server {
	t.Helper()
	if opts == nil {
		opts = &Options{}
	}
	s := &Server{plane: controlplane.ForTest(t, controlplane.Options{Controllers: opts.Controllers, Flags: opts.Flags})}
	if opts.Controllers {
		s.followCRDs(t)
	}
	return s
}

// Config returns the server's administrator, in a new namespace.
func (s *Server) Config(t testing.TB) *kube.Config {
	t.Helper()
	return adminConfig(t, s.plane)
}

// Client returns a client for a new [Server.Config].
func (s *Server) Client(t testing.TB) *kube.Client {
	t.Helper()
	return Connect(t, s.Config(t))
}

// Kill ends the API server as a crash would. It stays away until [Server.Restart].
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.plane.Kill()
}

// Restart kills the API server if it is running, starts it again, and waits until
// it is ready. It keeps its address, its credentials and all objects.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.plane.Kill()
	check(t, s.plane.Restart(t.Context()))
}

// followCRDs restarts the controllers whenever a CRD is installed, until the test
// ends. Left alone, the garbage collector looks for new kinds only every 30 seconds,
// and a test would wait that long for the children of a custom resource to go.
func (s *Server) followCRDs(t testing.TB) {
	t.Helper()
	c := Connect(t, &kube.Config{Server: s.plane.URL, CAData: s.plane.CA.PEM, Token: s.plane.AdminToken})
	established := kube.For[crd](c, kube.CustomResourceDefinitions).Where(crd.established)
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	watching.Go(func() {
		for event, err := range established.Watch(t.Context(), nil) {
			if err == nil && event.Type == kube.Added {
				err = s.restartControllers()
			}
			if err != nil && t.Context().Err() == nil {
				t.Errorf("kubetest: %v", err)
			}
		}
	})
}

func (s *Server) restartControllers() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.plane.RestartControllers()
}

type crd struct {
	Status struct{ Conditions []condition }
}

type condition struct{ Type, Status string }

func (d crd) established() bool {
	return slices.Contains(d.Status.Conditions, condition{"Established", "True"})
}
