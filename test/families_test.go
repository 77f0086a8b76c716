package kube_test

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// A family is a set of files that a user may delete from a copy of the library.
type family struct {
	files []string // as patterns
	needs []string
	// symbols has some of its functions, as "Name" or "Type.Name". They tie the
	// family to its code, so that no test passes because that code moved elsewhere.
	symbols []string
}

var families = map[string]family{
	"watch":      {[]string{"watch*"}, nil, []string{"Resource.Watch", "Resource.Wait", "feed.follow"}},
	"plugin":     {[]string{"plugin*"}, nil, []string{"pluginRunner.run"}},
	"yaml":       {[]string{"yaml*"}, nil, []string{"parseYAML", "yamlValue.tree"}},
	"kubeconfig": {[]string{"kubeconfig*"}, []string{"yaml", "plugin"}, []string{"Connect", "ParseKubeconfig", "oidcSession.fetch"}},
	"fields":     {[]string{"fields*"}, nil, []string{"tableLine"}},
	"protobuf":   {[]string{"protobuf*"}, []string{"fields"}, []string{"Client.acceptProtobuf", "transcoder.appendMembers"}},
	"update":     {[]string{"update*"}, []string{"fields"}, []string{"Resource.Update", "Resource.AddFinalizer", "diffOps"}},
	"cache":      {[]string{"cache*"}, []string{"watch"}, []string{"NewCache", "Cache.Run", "Cache.Index", "Index.Get"}},
	"controller": {[]string{"controller*"}, []string{"cache"}, []string{"Resource.Handle", "Resource.Reconcile", "NewQueue"}},
	"lease":      {[]string{"lease*"}, nil, []string{"Client.Lead"}},
	"events":     {[]string{"events*"}, nil, []string{"Client.RecordEvent"}},
	"discovery":  {[]string{"discovery*"}, nil, []string{"Client.Resolve", "Client.Discover"}},
	"manifest":   {[]string{"manifest*"}, []string{"yaml", "discovery"}, []string{"ParseManifest", "Client.ApplyManifest"}},
	"pod":        {[]string{"pod.go"}, nil, []string{"Resource.Logs", "Resource.Evict"}},
	"pod_exec":   {[]string{"pod_*"}, nil, []string{"Resource.Exec", "Resource.Attach", "Resource.Dial", "appendFrame"}},
}

func TestEachFamilyCanBeDeleted(t *testing.T) {
	t.Parallel()
	standard := standardImporter(t)
	for name, deleted := range families {
		t.Run(name, func(t *testing.T) {
			s, gone := newService(t), withDependents(name)
			if missing := absent(deleted.symbols, s.declared(deleted.files...)); len(missing) > 0 {
				t.Errorf("the files %q do not declare %q", deleted.files, missing)
			}
			s.remove(filesOf(gone...)...)
			s.lacksOnly(gone...)
			// The compiler has the same type checker, and takes much longer.
			files, positions := s.parse("*")
			if _, err := (&types.Config{Importer: standard, GoVersion: "go1.25"}).Check("kube", positions, files, nil); err != nil {
				t.Errorf("without %q the package does not build: %v", gone, err)
			}
		})
	}
}

func TestCoreAloneWorksInAPod(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.remove(readmePatterns(t)[1]...)
	s.lacksOnly(slices.Collect(maps.Keys(families))...)
	if imports := strings.Fields(s.goTool("list", "-deps", "./internal/kube")); slices.Contains(imports, "os/exec") || !slices.Contains(imports, "net/http") {
		t.Errorf("got the imports %q, want net/http and no os/exec", imports)
	}
	contains(t, s.runInAPod("core"), "listed [{map[n:1]}]\n", `credential plugin "get-token", but plugin.go was deleted`)
}

func TestVerbsAndWatchAloneWorkInAPod(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.remove(readmePatterns(t)[0]...)
	s.lacksOnly("yaml", "kubeconfig", "update", "cache", "controller", "discovery", "manifest", "pod", "pod_exec")
	equal(t, s.runInAPod("watch"), "listed 1\nADDED 1\nMODIFIED 2\n")
}

func TestStateStoreNeedsNoControllerAndNoExec(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.remove(filesOf("cache", "controller", "pod_exec")...)
	s.lacksOnly("cache", "controller", "pod_exec")
	s.build("statestore")
}

func TestUncalledFeaturesAreNotLinked(t *testing.T) {
	t.Parallel()
	s := newService(t)
	everything := s.linked("everything")
	for name, f := range families {
		if missing := absent(f.symbols, everything); len(missing) > 0 {
			t.Errorf("a program that uses %s lacks %q, so their absence from another proves nothing", name, missing)
		}
	}
	uncalled := []string{"kubeconfig", "update", "controller", "lease", "events", "discovery", "manifest", "pod"}
	for program, want := range map[string]struct{ present, absent []string }{
		// The linker keeps a few small methods of Cache, such as Len and Err, because an
		// interface has their names. So only the cache's named symbols must be absent.
		"core": {[]string{"Resource.List", "Resource.Apply"},
			slices.Concat(s.declared(filesOf(append(uncalled, "watch")...)...), families["cache"].symbols)},
		"reader": {[]string{"Resource.List", "Resource.Apply", "Cache.Run", "Cache.Snapshot"},
			append(s.declared(filesOf(uncalled...)...), "Cache.Index", "Index.Get")},
	} {
		linked := s.linked(program)
		if missing := absent(want.present, linked); len(missing) > 0 {
			t.Errorf("%s lacks %q, which it calls", program, missing)
		}
		if extra := present(want.absent, linked); len(extra) > 0 {
			t.Errorf("%s has %q, which it does not call", program, extra)
		}
	}
}

// withDependents returns a family and all that need it, directly or not.
func withDependents(name string) []string {
	all := []string{name}
	for other, f := range families {
		if slices.Contains(f.needs, name) {
			all = append(all, withDependents(other)...)
		}
	}
	return all
}

func filesOf(names ...string) (patterns []string) {
	for _, name := range names {
		patterns = append(patterns, families[name].files...)
	}
	return patterns
}

// readmePatterns returns the patterns of the README's two lines that delete families.
func readmePatterns(t *testing.T) (lines [][]string) {
	readme := must(os.ReadFile(filepath.Join(testkit.Root(t), "README.md")))(t)
	for _, match := range regexp.MustCompile(`\(cd internal/kube && rm (.*)\)`).FindAllSubmatch(readme, -1) {
		lines = append(lines, strings.Fields(string(match[1])))
	}
	if len(lines) != 2 {
		t.Fatalf("got the rm lines %q in the README, want two", lines)
	}
	return lines
}

func present(symbols, in []string) []string {
	return slices.DeleteFunc(slices.Clone(symbols), func(s string) bool { return !slices.Contains(in, s) })
}

func absent(symbols, from []string) []string {
	return slices.DeleteFunc(slices.Clone(symbols), func(s string) bool { return slices.Contains(from, s) })
}

// standardImporter imports what the library imports, from the build cache.
func standardImporter(t *testing.T) types.Importer {
	s, exports := newService(t), map[string]string{}
	imports := strings.Fields(s.goTool("list", "-f", `{{join .Imports " "}}`, "./internal/kube"))
	for line := range strings.Lines(s.goTool(append([]string{"list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, imports...)...)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	return importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
}

// A service is a user's module, with a copy of the library in internal/kube and with
// the programs of testdata/programs.
type service struct {
	t            *testing.T
	dir, library string
}

// needGoTool skips a test under -short, since the go tool takes long.
func needGoTool(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("calls the go tool, which -short leaves out")
	}
}

func newService(t *testing.T) service {
	needGoTool(t)
	dir := t.TempDir()
	s := service{t, dir, filepath.Join(dir, "internal", "kube")}
	check(t, os.CopyFS(dir, os.DirFS("testdata/programs")))
	writeFile(t, filepath.Join(dir, "go.mod"), "module service\n\ngo 1.25\n")
	for _, path := range must(filepath.Glob(filepath.Join(testkit.Root(t), "*.go")))(t) {
		if !strings.HasSuffix(path, "_test.go") {
			writeFile(t, filepath.Join(s.library, filepath.Base(path)), must(os.ReadFile(path))(t))
		}
	}
	return s
}

// files returns the library's files that match. As with rm, each pattern must match one.
func (s service) files(patterns ...string) (paths []string) {
	s.t.Helper()
	for _, pattern := range patterns {
		matches := must(filepath.Glob(filepath.Join(s.library, pattern)))(s.t)
		if len(matches) == 0 {
			s.t.Fatalf("no file matches %s", pattern)
		}
		paths = append(paths, matches...)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func (s service) remove(patterns ...string) {
	s.t.Helper()
	for _, path := range s.files(patterns...) {
		check(s.t, os.Remove(path))
	}
}

func (s service) parse(patterns ...string) (files []*ast.File, positions *token.FileSet) {
	positions = token.NewFileSet()
	for _, path := range s.files(patterns...) {
		files = append(files, must(parser.ParseFile(positions, path, nil, parser.SkipObjectResolution))(s.t))
	}
	return files, positions
}

// declared returns the symbols of the functions and methods in the files that match.
func (s service) declared(patterns ...string) (symbols []string) {
	files, _ := s.parse(patterns...)
	for _, file := range files {
		for _, decl := range file.Decls {
			switch f, isFunc := decl.(*ast.FuncDecl); {
			case isFunc && f.Recv == nil:
				symbols = append(symbols, f.Name.Name)
			case isFunc:
				symbols = append(symbols, plainSymbol(types.ExprString(f.Recv.List[0].Type)+"."+f.Name.Name))
			}
		}
	}
	return symbols
}

var typeArgumentsAndPointers = regexp.MustCompile(`\[.*\]|[(*)]`)

// plainSymbol turns "(*Cache[T]).Run" into "Cache.Run".
func plainSymbol(name string) string { return typeArgumentsAndPointers.ReplaceAllString(name, "") }

// lacksOnly checks that the symbols of these families are gone, and that all others are left.
func (s service) lacksOnly(gone ...string) {
	s.t.Helper()
	declared := s.declared("*")
	for name, f := range families {
		left, missing := present(f.symbols, declared), absent(f.symbols, declared)
		if slices.Contains(gone, name) && len(left) > 0 {
			s.t.Errorf("%s was deleted, but %q are left", name, left)
		}
		if !slices.Contains(gone, name) && len(missing) > 0 {
			s.t.Errorf("%s was kept, but %q are gone", name, missing)
		}
	}
}

func (s service) goTool(args ...string) string { return mustOutput(s.t, goTool(s.dir, args...)) }

// build returns the path of a program's binary. Nothing of the service is inlined,
// so each function that the binary has is also a symbol.
func (s service) build(program string) string {
	binary := filepath.Join(s.dir, program+".exe")
	s.goTool("build", "-gcflags=service/...=-l", "-ldflags=-w", "-o", binary, "./"+program)
	return binary
}

// linked returns the symbols of the library's functions in a program's binary.
func (s service) linked(program string) (symbols []string) {
	for line := range strings.Lines(s.goTool("tool", "nm", s.build(program))) {
		if _, name, found := strings.Cut(strings.TrimSpace(line), " T service/internal/kube."); found {
			symbols = append(symbols, plainSymbol(name))
		}
	}
	return symbols
}

// runInAPod runs a program with what a pod is given, and returns its output.
func (s service) runInAPod(program string) string {
	t := s.t
	p, admin, mount := testkit.Plane(t), kubetest.Client(t), t.TempDir()
	writeFile(t, filepath.Join(mount, "token"), p.AdminToken)
	writeFile(t, filepath.Join(mount, "ca.crt"), p.CA.PEM)
	writeFile(t, filepath.Join(mount, "namespace"), admin.Namespace())
	// A test may not write to /var/run, so the copy looks for its service account elsewhere.
	source := filepath.Join(s.library, "config.go")
	before, after, found := strings.Cut(string(must(os.ReadFile(source))(t)), `"/var/run/secrets/kubernetes.io/serviceaccount"`)
	if !found {
		t.Fatal("config.go does not name the service account's folder")
	}
	writeFile(t, source, before+strconv.Quote(mount)+after)

	host, port, err := net.SplitHostPort(strings.TrimPrefix(p.URL, "https://"))
	check(t, err)
	cmd := exec.CommandContext(t.Context(), s.build(program))
	cmd.Env = append(os.Environ(), "KUBERNETES_SERVICE_HOST="+host, "KUBERNETES_SERVICE_PORT="+port, "POD_NAMESPACE=")
	return mustOutput(t, cmd)
}

// mustOutput runs a command that must succeed, and returns its standard output.
func mustOutput(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}
