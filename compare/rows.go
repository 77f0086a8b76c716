package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// A task is one run of a program in clients/.
type task struct {
	work, client  string // for the tables
	program, name string // there is no program for kubectl
	data          dataset
	count         int  // of the objects or events that the program must see
	delayed       bool // go through the relay
	lowGOGC       bool // set GOGC=25
	collected     bool // have the API server collect its garbage first
}

// A row is a set of measurements that -rows can select.
type row struct {
	name   string
	ratios []ratio
	others []task // measured besides those that the ratios need
}

// A ratio compares one figure of two tasks.
type ratio struct {
	what, figure string
	a, b         task
}

const (
	// These rows only build programs, so they have no tasks.
	binaryRow    = "binary"
	footprintRow = "footprint"

	watchedPods = 100
	shortList   = 50

	// The row "delay" writes for a minute.
	timedWrites   = 1200
	writeInterval = 50 * time.Millisecond
)

func (t task) by(client, program, name string) task {
	t.client, t.program, t.name = client, program, name
	return t
}

func (t task) writes() bool { return strings.HasPrefix(t.name, "write-") }

// watches reports whether a task reads the events of the changes that measureWatches makes.
func (t task) watches() bool { return t.name == "watch" || t.name == "replay" }

// setsUp reports whether a task has no dataset, because it creates and deletes its own objects.
func (t task) setsUp() bool { return t.data == dataset{} }

func over(format string, data dataset) task {
	return task{work: fmt.Sprintf(format, data.count), data: data, count: data.count}
}

// allRows returns the rows for a benchmark whose large list has that many pods.
func allRows(pods int) []row {
	many, few := dataset{"pods", pods}, dataset{"pods", pods / 10}
	return slices.Concat(listRows(many, few), cacheRows(many, few), requestRows(pods/5), writeRows(pods/5), []row{delayRow(many, few)},
		operatorRows(pods*7/200), bundleRows(max(pods/1200, 1)), []row{{name: binaryRow}, {name: footprintRow}})
}

// sideBySide returns the ratios of the usual figures of a list.
func sideBySide(what string, ours, peer task) []ratio {
	return []ratio{
		{what + ", wall time", "wall", ours, peer},
		{what + ", CPU", "cpu", ours, peer},
		{what + ", peak memory", "peak", ours, peer},
		{what + ", the server's CPU", "server", ours, peer},
	}
}

func listRows(many, few dataset) []row {
	list, plain := over("List %d pods", many), over("List %d pods, no gzip", many)
	far, custom := over("List %d pods, 20 ms away", many), over("List %d custom resources", dataset{"widgets", many.count / 5})
	collected := over("List %d pods, after the server's collection", many)
	full, metadata := list.by("kube, corev1.Pod", "full", "list"), over("List the metadata of %d pods", many)
	short := task{work: fmt.Sprintf("%d lists of %d pods", many.count/100, shortList), data: dataset{"pods", shortList}, count: many.count / 100 * shortList}
	far.delayed, collected.collected = true, true
	ours, oursFew := list.by("kube", "listcache", "list"), over("List %d pods", few).by("kube", "listcache", "list")
	all := func(format string, data dataset, lowGOGC bool) task {
		t := over(format, data).by("kube", "ours", "all")
		t.lowGOGC = lowGOGC
		return t
	}
	return []row{
		{name: "list", ratios: sideBySide("List", ours, list.by("client-go", "peer", "list"))},
		{name: "list-collected", ratios: sideBySide("List after the server's collection", collected.by("kube", "listcache", "list"), collected.by("client-go", "peer", "list"))},
		{name: "list-delay", ratios: sideBySide("List 20 ms away", far.by("kube", "listcache", "list"), far.by("client-go", "peer", "list"))},
		{name: "list-custom", ratios: sideBySide("List of custom resources", custom.by("kube", "ours", "list-custom"), custom.by("dynamic client", "peer", "list-custom"))},
		{name: "list-plain", ratios: sideBySide("List without gzip", plain.by("kube", "listcache", "list-plain"), plain.by("client-go", "peer", "list-plain"))},
		{name: "list-full", ratios: sideBySide("List into corev1.Pod", full, list.by("client-go", "peer", "list"))},
		{name: "list-json", ratios: []ratio{
			{"List into corev1.Pod, CPU, to client-go over JSON", "cpu", full, list.by("client-go, JSON", "peer", "list-json")},
		}},
		{name: "list-metadata", ratios: sideBySide("List of metadata", metadata.by("kube", "ours", "list-metadata"), metadata.by("metadata client", "peer", "list-metadata"))},
		{name: "list-small", ratios: sideBySide("Small lists", short.by("kube", "ours", "list-small"), short.by("client-go", "peer", "list-small"))},
		{name: "list-bare", others: []task{list.by("read and drop", "bare", "drop"), list.by("encoding/json, small struct", "bare", "list")}},
		{name: "list-scale", ratios: []ratio{
			{"List, wall time for ten times the pods", "wall", ours, oursFew},
			{"List, CPU for ten times the pods", "cpu", ours, oursFew},
		}},
		{name: "all", ratios: []ratio{
			{"All, peak memory for ten times the pods", "peak", all("All over %d pods", many, false), all("All over %d pods", few, false)},
			{"All, peak memory for ten times the pods, GOGC=25", "peak", all("All over %d pods, GOGC=25", many, true), all("All over %d pods, GOGC=25", few, true)},
		}},
	}
}

func cacheRows(many, few dataset) []row {
	cache, reads := over("Cache %d pods", many), over("Read from %d cached pods", many)
	ours, informer := cacheTask(many), cache.by("informer", "peer", "cache")
	oursFew := cacheTask(few)
	ourReads, lister := reads.by("kube", "ours", "reads"), reads.by("lister", "peer", "reads")
	return []row{
		{name: "cache", ratios: []ratio{
			{"Cache, time to sync", "wall", ours, informer},
			{"Cache, CPU to sync", "cpu", ours, informer},
			{"Cache, live heap, without indexes", "heap", ours, informer},
			{"Cache, the server's CPU", "server", ours, informer},
		}},
		{name: "cache-stripped", ratios: []ratio{
			{"Cache, live heap, to an informer with a stripping transform", "heap", ours, cache.by("informer, stripping transform", "peer", "cache-stripped")},
		}},
		{name: "cache-scale", ratios: []ratio{
			{"Cache, time to sync for ten times the pods", "wall", ours, oursFew},
			{"Cache, CPU to sync for ten times the pods", "cpu", ours, oursFew},
			{"Cache, live heap for ten times the pods", "heap", ours, oursFew},
		}},
		{name: "reads", ratios: []ratio{
			{"Cache.Get, to a lister's Get with its DeepCopy", "get-copy", ourReads, lister},
			{"Index.Get, to ByIndex with a DeepCopy of each pod", "index-copy", ourReads, lister},
		}},
		{name: "reads-stripped", ratios: []ratio{
			{"Cache.Get, to Get and DeepCopy with a stripping transform", "get-copy", ourReads, reads.by("lister, stripping transform", "peer", "reads-stripped")},
		}},
	}
}

// delayRow times the events of the same writes in a watch and in an informer. The smaller
// dataset shows whether the delay grows with the time of a check's list.
func delayRow(many, few dataset) row {
	r := row{name: "delay"}
	for _, data := range []dataset{many, few} {
		t := over("Events among %d pods", data)
		t.count = timedWrites
		r.others = append(r.others, t.by("kube", "ours", "delay"), t.by("informer", "peer", "delay"))
		r.others = append(r.others, cacheTask(data)) // a sync costs the server what a check does
	}
	return r
}

func cacheTask(data dataset) task {
	return over("Cache %d pods", data).by("kube", "listcache", "cache")
}

// requestRows returns the rows about single objects, with n Gets and n watch events.
func requestRows(n int) []row {
	pair := func(work, name string, data dataset, count int) (ours, peer task) {
		t := task{work: work, data: data, count: count}
		return t.by("kube", "ours", name), t.by("client-go", "peer", name)
	}
	ourGets, peerGets := pair(fmt.Sprint(n, " Gets"), "get", dataset{"pods", 1}, n)
	ourStart, peerStart := pair("Start, and one Get", "get", dataset{"pods", 1}, 1)
	ourWatch, peerWatch := pair(fmt.Sprint(n, " watch events"), "watch", dataset{"watched", watchedPods}, n)
	ourReplay, peerReplay := pair(fmt.Sprint(n, " replayed events"), "replay", ourWatch.data, n)
	return []row{
		{name: "get", ratios: []ratio{
			{ourGets.work + ", CPU", "cpu", ourGets, peerGets},
			{ourGets.work + ", wall time", "wall", ourGets, peerGets},
		}},
		{name: "start", ratios: []ratio{
			{"Start, time to the first Get", "wall", ourStart, peerStart},
			{"Start, peak memory", "peak", ourStart, peerStart},
		}},
		{name: "watch", ratios: append(sideBySide("Replayed events", ourReplay, peerReplay), ratio{"Watch, CPU", "cpu", ourWatch, peerWatch})},
	}
}

// writeRows returns the rows in which each client makes n writes. Every task has a namespace
// of its own, so that no client pays for the managedFields of another.
func writeRows(n int) (rows []row) {
	for _, verb := range []struct{ name, plural string }{{"update", "Updates"}, {"apply", "Applies"}, {"create", "Creates"}} {
		for _, kind := range []struct{ suffix, data, objects, peer string }{
			{"", "pods", "pods", "client-go"},
			{"-custom", "widgets", "custom resources", "dynamic client"},
		} {
			what := fmt.Sprintf("%d %s of %s", n, verb.plural, kind.objects)
			writer := func(client, program, verb string) task {
				data := dataset{kind.data + "-" + verb + "-" + program, 1}
				return task{work: what, data: data, count: n}.by(client, program, "write-"+verb+kind.suffix)
			}
			ours, peer := writer("kube", "ours", verb.name), writer(kind.peer, "peer", verb.name)
			r := row{name: ours.name, ratios: []ratio{
				{what + ", CPU", "cpu", ours, peer},
				{what + ", wall time", "wall", ours, peer},
				{what + ", the server's CPU", "server", ours, peer},
			}}
			if verb.name == "update" { // an Update cannot cost less than its two requests
				r.ratios = append(r.ratios, ratio{what + ", CPU of our Get and Patch", "cpu", writer("kube, Get and Patch", "ours", "patch"), peer})
			}
			rows = append(rows, r)
		}
	}
	return rows
}

// tasksOf returns the tasks that the rows need, each once.
func tasksOf(rows []row) (tasks []task) {
	add := func(more ...task) {
		for _, t := range more {
			if !slices.Contains(tasks, t) {
				tasks = append(tasks, t)
			}
		}
	}
	for _, r := range rows {
		for _, ratio := range r.ratios {
			add(ratio.a, ratio.b)
		}
		add(r.others...)
	}
	return tasks
}
