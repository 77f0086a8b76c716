// Sidecar keeps a folder in step with the ConfigMaps that match a selector, as
// one file NAME_KEY for each key. Its /healthz responds with 200 while the files are
// current. It needs permission to list and watch ConfigMaps.
//
//	go run ./examples/sidecar -selector dashboards=yes -dir dashboards
package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kube/kube"
)

// workDir holds files while they are written, and marks the folder as ours.
const workDir = ".sidecar"

type configMap struct {
	Metadata   struct{ Name string }
	Data       map[string]string
	BinaryData map[string][]byte
}

type sidecar struct {
	dir     string
	cache   *kube.Cache[configMap]
	lastErr atomic.Pointer[error] // the result of the last call of mirror
}

func main() {
	selector, dir := flag.String("selector", "", "a label selector"), flag.String("dir", "", "a folder for the sidecar alone")
	listen := flag.String("listen", "localhost:8080", "the address for /healthz")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	s := newSidecar(c, *selector, *dir)
	http.Handle("GET /healthz", s)
	go func() { log.Fatal(http.ListenAndServe(*listen, nil)) }()
	if err := s.run(ctx); ctx.Err() == nil {
		log.Fatal(err)
	}
}

func newSidecar(c *kube.Client, selector, dir string) *sidecar {
	s := &sidecar{dir: dir, cache: kube.NewCache(kube.For[configMap](c, kube.ConfigMaps).WithLabelSelector(selector), nil)}
	waiting := errors.New("no files are written yet")
	s.lastErr.Store(&waiting)
	return s
}

func (s *sidecar) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if err := cmp.Or(s.cache.Err(), *s.lastErr.Load()); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

func (s *sidecar) run(ctx context.Context) error {
	if err := s.claimDir(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- s.cache.Run(ctx) }()
	if s.cache.WaitSynced(ctx) != nil { // before the first sync the cache is empty, and mirror would delete every file
		return <-ended
	}
	for {
		maps, changed := s.cache.Snapshot()
		err := s.mirror(maps)
		s.lastErr.Store(&err)
		var retry <-chan time.Time
		if err != nil {
			log.Print(err)
			retry = time.After(5 * time.Second)
		}
		select {
		case <-changed:
		case <-retry:
		case err := <-ended:
			return err
		}
	}
}

// claimDir refuses a folder with someone else's files, which mirror would delete.
func (s *sidecar) claimDir() error {
	present, _ := os.ReadDir(s.dir) // a missing folder is made below
	_, err := os.Stat(filepath.Join(s.dir, workDir))
	foreign := err != nil && len(present) > 0
	if s.dir == "" || foreign {
		return fmt.Errorf("-dir %q must name a new or empty folder", s.dir)
	}
	return os.MkdirAll(filepath.Join(s.dir, workDir), 0o755)
}

func (s *sidecar) mirror(maps []configMap) error {
	files := map[string][]byte{}
	for _, m := range maps {
		for key, text := range m.Data {
			files[m.Metadata.Name+"_"+key] = []byte(text)
		}
		for key, data := range m.BinaryData {
			files[m.Metadata.Name+"_"+key] = data
		}
	}
	present, err := os.ReadDir(s.dir)
	for name, data := range files {
		err = errors.Join(err, s.write(name, data))
	}
	for _, entry := range present {
		if _, wanted := files[entry.Name()]; !wanted && !entry.IsDir() {
			err = errors.Join(err, os.Remove(filepath.Join(s.dir, entry.Name())))
		}
	}
	return err
}

// write replaces a file atomically, so that a reader never sees half a file.
func (s *sidecar) write(name string, data []byte) error {
	path, next := filepath.Join(s.dir, name), filepath.Join(s.dir, workDir, "next")
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	if err := os.WriteFile(next, data, 0o644); err != nil {
		return err
	}
	return os.Rename(next, path)
}
