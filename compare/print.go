package main

import (
	"fmt"
	"log"
	"strings"
)

// A table prints Markdown, and its header only if it gets a line.
type table struct {
	header  string
	started bool
}

func (t *table) line(cells ...string) {
	if !t.started {
		fmt.Printf("\n%s\n", t.header)
		t.started = true
	}
	fmt.Printf("| %s |\n", strings.Join(cells, " | "))
}

func printWork(tasks []task, results map[task]figures) {
	out := table{header: "| Work | Client | CPU | Wall | Server's CPU | Peak memory | Live heap |\n|---|---|--:|--:|--:|--:|--:|"}
	for _, t := range tasks {
		if f := results[t]; !f.hasReads() && t.name != "delay" && !t.writes() {
			out.line(t.work, t.client, f.seconds("cpu"), f.seconds("wall"), f.seconds("server"), f.megabytes("peak"), f.megabytes("heap"))
		}
	}
}

func printWrites(tasks []task, results map[task]figures) {
	out := table{header: "| Work | Client | CPU | Wall | Server's CPU | Requests |\n|---|---|--:|--:|--:|--:|"}
	for _, t := range tasks {
		if f := results[t]; f["requests"] > 0 {
			out.line(t.work, t.client, f.seconds("cpu"), f.seconds("wall"), f.seconds("server"), f.format("requests", "%.0f", 1))
		}
	}
}

func printReads(tasks []task, results map[task]figures) {
	out := table{header: "| Work | Client | One pod, copied | One pod, shared | Ten by an index, copied | Ten by an index, shared |\n|---|---|--:|--:|--:|--:|"}
	for _, t := range tasks {
		if f := results[t]; f.hasReads() {
			out.line(t.work, t.client, f.read("get-copy"), f.read("get-shared"), f.read("index-copy"), f.read("index-shared"))
		}
	}
}

func printDelays(tasks []task, results map[task]figures) {
	const checksPerHour = 60 / 9.5 // they come every nine to ten minutes
	out := table{header: "| Work | Client | Median delay | 99th percentile | Worst | Checks | Server's CPU for an hour of checks |\n|---|---|--:|--:|--:|--:|--:|"}
	for _, t := range tasks {
		if f := results[t]; t.name == "delay" {
			hourly := ""
			if f["checks"] > 0 {
				hourly = results[cacheTask(t.data)].format("server", "%.1f s", 1/checksPerHour)
			}
			out.line(t.work, t.client, f.milliseconds("median"), f.milliseconds("p99"), f.milliseconds("worst"), f.format("checks", "%.0f", 1), hourly)
		}
	}
}

func printRatios(rows []row, results map[task]figures) {
	out := table{header: "| Ratio | Measured |\n|---|--:|"}
	for _, r := range rows {
		for _, ratio := range r.ratios {
			out.line(ratio.what, quotient(results[ratio.a][ratio.figure], results[ratio.b][ratio.figure]))
		}
		if r.name == binaryRow {
			out.line("Stripped binary that lists and caches, to the bare program", quotient(size(programPath("listcache")), size(programPath("bare"))))
		}
	}
}

func printFootprints() {
	log.Print("building four programs with an empty cache, which takes minutes")
	out := table{header: "| Program | Stripped binary | Cold build | Modules | Vendored |\n|---|--:|--:|--:|--:|"}
	for _, p := range []struct{ program, what string }{
		{"bare", "net/http and encoding/json"}, {"listcache", "kube"}, {"full", "kube with k8s.io/api"}, {"peer", "client-go"},
	} {
		f := buildCold(p.program)
		out.line(p.what, f.megabytes("binary"), f.format("build", "%.0f s", 1), f.format("modules", "%.0f", 1), f.megabytes("vendored"))
	}
}

func quotient(a, b float64) string {
	if b == 0 { // the server's CPU time comes in steps of 10 ms
		return "too short to measure"
	}
	return fmt.Sprintf("%.3f", a/b)
}

// format returns a figure in some unit, or "" if there is no such figure.
func (f figures) format(name, format string, unit float64) string {
	value, ok := f[name]
	if !ok {
		return ""
	}
	return fmt.Sprintf(format, value/unit)
}

func (f figures) seconds(name string) string      { return f.format(name, "%.3f s", 1) }
func (f figures) milliseconds(name string) string { return f.format(name, "%.0f ms", 1e-3) }
func (f figures) megabytes(name string) string    { return f.format(name, "%.1f MB", 1e6) }
func (f figures) hasReads() bool                  { return f["get-copy"] > 0 }

func (f figures) read(name string) string {
	return f.format(name, "%.2f µs", 1e-6) + f.format(name+"-allocations", ", %.0f allocations", 1)
}
