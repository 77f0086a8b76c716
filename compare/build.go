package main

import (
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kube/kube/compare/internal/work"
)

// A footprint is what depending on a client costs, in bytes and seconds.
type footprint struct {
	binary, vendored, seconds float64
	modules                   int
}

// build copies a program into a module of its own, vendors that, and builds it
// with an empty cache.
func (b *bench) build(program string) (f footprint) {
	log.Printf("building %s", program)
	dir := b.plane.Path("build") // which goes away with the plane
	defer func() { work.Check(os.RemoveAll(dir)) }()
	work.Check(os.CopyFS(dir, os.DirFS(filepath.Join("clients", program))))
	work.Check(os.CopyFS(filepath.Join(dir, "internal"), os.DirFS("internal")))
	for _, name := range []string{"go.mod", "go.sum"} {
		work.Check(os.WriteFile(filepath.Join(dir, name), work.Must(os.ReadFile(name)), 0o600))
	}
	goTool := func(args ...string) string {
		cmd := exec.Command("go", args...)
		cmd.Dir, cmd.Stderr = dir, os.Stderr
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=", "GOCACHE="+filepath.Join(dir, ".cache"))
		return string(work.Must(cmd.Output()))
	}
	goTool("mod", "edit", "-replace", "github.com/kube/kube="+work.Must(filepath.Abs("..")))
	goTool("mod", "vendor")
	start := time.Now()
	goTool("build", "-trimpath", "-ldflags=-s -w", "-o", b.plane.Path(program), ".")
	f.seconds = time.Since(start).Seconds()
	modules := strings.Fields(goTool("list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", "."))
	slices.Sort(modules)
	f.modules, f.binary, f.vendored = len(slices.Compact(modules)), size(b.plane.Path(program)), size(filepath.Join(dir, "vendor"))
	return f
}

func size(root string) (bytes float64) {
	work.Check(filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			bytes += float64(work.Must(entry.Info()).Size())
		}
		return err
	}))
	return bytes
}
