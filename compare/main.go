// Compare seeds a throwaway control plane with pods, and prints what the same work
// costs with this library and with client-go. Run it in this folder, on Linux.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/work"
	"github.com/kube/kube/internal/controlplane"
)

func main() {
	pods := flag.Int("pods", 10_000, "how many pods to list; there are twice as many watch events, and a fifth as many Gets")
	runs := flag.Int("runs", 9, "how many runs each median is taken from")
	flag.Parse()
	if runtime.GOOS != "linux" || *pods < 100 || *runs < 1 {
		log.Fatal("the benchmark needs Linux, at least 100 pods and at least one run")
	}
	plane := work.Must(controlplane.Start(context.Background(), os.Stderr, controlplane.Options{}))
	defer plane.Stop()
	b := &bench{plane: plane, runs: *runs, client: work.Must(kube.NewClient(work.Must(kube.LoadKubeconfig("", plane.Kubeconfig))))}
	builds := map[string]footprint{}
	for _, program := range []string{"ours", "peer", "bare", "full"} {
		builds[program] = b.build(program)
	}
	b.seed("many", *pods)
	b.seed("few", *pods/10)
	b.seed("busy", 100)
	version := work.Must(b.client.ServerVersion(context.Background())).GitVersion
	fmt.Printf("%s, %d cores, Kubernetes %s, medians of %d runs\n\n", runtime.Version(), runtime.NumCPU(), version, *runs)
	printTargets(b.costs(*pods), builds)
	printFootprints(builds)
}

// costs measures every job, and prints its row.
func (b *bench) costs(pods int) map[string]cost {
	fmt.Println("| Work | Client | CPU | Wall | Peak memory | Live heap |\n|---|---|--:|--:|--:|--:|")
	costs := map[string]cost{}
	row := func(j job, c cost) {
		costs[j.program+" "+j.name+" "+j.namespace] = c
		heap := ""
		if c.heap > 0 {
			heap = megabytes(c.heap)
		}
		fmt.Printf("| %s | %s | %.2f s | %.2f s | %s | %s |\n", fmt.Sprintf(j.work, j.count), j.client, c.cpu, c.wall, megabytes(c.peak), heap)
	}
	jobs := []job{
		{"List %d pods", "kube", "ours", "list", "many", pods},
		{"List %d pods", "client-go", "peer", "list", "many", pods},
		{"List %d pods", "read and drop", "bare", "drop", "many", pods},
		{"List %d pods", "encoding/json, small struct", "bare", "list", "many", pods},
		{"List %d pods", "kube, corev1.Pod", "full", "list", "many", pods},
		{"List %d pods", "client-go, JSON", "peer", "list-json", "many", pods},
		{"List %d pods, no gzip", "kube", "ours", "list-plain", "many", pods},
		{"List %d pods, no gzip", "client-go", "peer", "list-plain", "many", pods},
		{"List %d pods", "kube", "ours", "list", "few", pods / 10},
		{"All over %d pods", "kube", "ours", "all", "few", pods / 10},
		{"All over %d pods", "kube", "ours", "all", "many", pods},
		{"All over %d pods, GOGC=25", "kube", "ours", "all-gogc", "few", pods / 10},
		{"All over %d pods, GOGC=25", "kube", "ours", "all-gogc", "many", pods},
		{"Cache %d pods", "kube", "ours", "cache", "many", pods},
		{"Cache %d pods", "informer", "peer", "cache", "many", pods},
		{"Cache %d pods", "informer, stripping transform", "peer", "cache-stripped", "many", pods},
		{"%d Gets", "kube", "ours", "get", "few", pods / 5},
		{"%d Gets", "client-go", "peer", "get", "few", pods / 5},
	}
	for i, c := range b.inTurn(jobs) {
		row(jobs[i], c)
	}
	jobs = []job{{"%d watch events", "kube", "ours", "watch", "busy", pods * 2}, {"%d watch events", "client-go", "peer", "watch", "busy", pods * 2}}
	for i, c := range b.watching(jobs) {
		row(jobs[i], c)
	}
	return costs
}

func printTargets(c map[string]cost, builds map[string]footprint) {
	fmt.Println("\n| Ratio | Measured | Target | Holds |\n|---|--:|--:|---|")
	for _, t := range []struct {
		what       string
		a, b, most float64
	}{
		{"List, CPU", c["ours list many"].cpu, c["peer list many"].cpu, 1},
		{"List, peak memory", c["ours list many"].peak, c["peer list many"].peak, 0.25},
		{"List, CPU for ten times the pods", c["ours list many"].cpu, c["ours list few"].cpu, 10},
		{"All, peak memory for ten times the pods", c["ours all many"].peak, c["ours all few"].peak, 1.2},
		{"Cache, live heap", c["ours cache many"].heap, c["peer cache many"].heap, 0.15},
		{"Watch, CPU", c["ours watch busy"].cpu, c["peer watch busy"].cpu, 1},
		{"Get, CPU", c["ours get few"].cpu, c["peer get few"].cpu, 1},
		{"List into corev1.Pod, CPU, to client-go over JSON", c["full list many"].cpu, c["peer list-json many"].cpu, 1},
		{"Binary, to the bare program", builds["ours"].binary, builds["bare"].binary, 1.2},
	} {
		fmt.Printf("| %s | %.2f | %.2f | %s |\n", t.what, t.a/t.b, t.most, map[bool]string{true: "yes", false: "no"}[t.a/t.b <= t.most])
	}
}

func printFootprints(builds map[string]footprint) {
	fmt.Println("\n| Program | Stripped binary | Cold build | Modules | Vendored |\n|---|--:|--:|--:|--:|")
	for _, p := range [][2]string{{"bare", "net/http and encoding/json"}, {"ours", "kube"}, {"full", "kube with k8s.io/api"}, {"peer", "client-go"}} {
		f := builds[p[0]]
		fmt.Printf("| %s | %s | %.0f s | %d | %s |\n", p[1], megabytes(f.binary), f.seconds, f.modules, megabytes(f.vendored))
	}
}

func megabytes(bytes float64) string { return fmt.Sprintf("%.1f MB", bytes/1e6) }
