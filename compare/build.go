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

// programPath returns the path of a built program. The folder stays between runs, so
// that go build links only what has changed.
func programPath(program string) string {
	return work.Must(filepath.Abs(filepath.Join("bin", program)))
}

func goTool(dir string, env []string, args ...string) string {
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), os.Stderr
	return string(work.Must(cmd.Output()))
}

// goBuild builds the package in dir as one would for a container image.
func goBuild(dir, out string, env ...string) {
	goTool(dir, append(env, "CGO_ENABLED=0", "GOFLAGS="), "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", out, ".")
}

// buildFor builds the programs that the rows need, with the usual build cache.
func buildFor(rows []row) {
	var programs []string
	for _, t := range tasksOf(rows) {
		if t.program != "" {
			programs = append(programs, t.program)
		}
	}
	if slices.Contains(rowNames(rows), binaryRow) {
		programs = append(programs, "listcache", "bare")
	}
	slices.Sort(programs)
	for _, program := range slices.Compact(programs) {
		log.Printf("building %s", program)
		dir := filepath.Join("clients", program)
		if program == "operator" {
			dir = "../examples/operator"
		}
		goBuild(dir, programPath(program))
	}
}

// buildCold measures what depending on a client costs. It copies a program into a
// module of its own, vendors that module, and builds it with an empty cache.
func buildCold(program string) figures {
	dir := work.Must(os.MkdirTemp("", "kube-compare-"))
	defer func() { work.Check(os.RemoveAll(dir)) }()
	work.Check(os.CopyFS(dir, os.DirFS(filepath.Join("clients", program))))
	for _, name := range []string{"go.mod", "go.sum"} {
		work.Check(os.WriteFile(filepath.Join(dir, name), work.Must(os.ReadFile(name)), 0o600))
	}
	// Only the helpers that the program imports may come along, since go mod vendor
	// would vendor the imports of any other.
	const module = "github.com/kube/kube/compare/"
	for dep := range strings.FieldsSeq(goTool(".", nil, "list", "-deps", "./clients/"+program)) {
		if strings.HasPrefix(dep, module+"internal/") {
			helper := strings.TrimPrefix(dep, module)
			work.Check(os.CopyFS(filepath.Join(dir, helper), os.DirFS(helper)))
		}
	}
	env, out := []string{"GOFLAGS=", "GOCACHE=" + filepath.Join(dir, ".cache")}, filepath.Join(dir, program)
	goTool(dir, env, "mod", "edit", "-replace", "github.com/kube/kube="+work.Must(filepath.Abs("..")))
	goTool(dir, env, "mod", "vendor")
	start := time.Now()
	goBuild(dir, out, env...)
	seconds := time.Since(start).Seconds()
	modules := strings.Fields(goTool(dir, env, "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", "."))
	slices.Sort(modules)
	return figures{"build": seconds, "binary": size(out), "modules": float64(len(slices.Compact(modules))), "vendored": size(filepath.Join(dir, "vendor"))}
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
