package main

import (
	"bytes"
	"context"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/work"
)

// This file measures examples/operator and its twin for controller-runtime from the outside.

var websiteKind = kube.Kind{Group: "example.com", Version: "v1", Name: "Website", Plural: "websites", Namespaced: true}

type website struct {
	Metadata struct{ Name string }
	Status   struct{ ObservedGeneration int }
}

// operatorRows returns the rows for n Websites.
func operatorRows(n int) (rows []row) {
	for _, place := range []struct{ suffix, text string }{{"", ""}, {"-delay", ", 20 ms away"}} {
		r := row{name: "operator" + place.suffix}
		for _, phase := range []struct{ name, text string }{{"operator-first", "First run"}, {"operator-restart", "Restart"}} {
			t := task{work: phase.text + " with " + strconv.Itoa(n) + " Websites" + place.text, count: n, delayed: place.text != ""}
			r.ratios = append(r.ratios, sideBySide(t.work, t.by("kube", "operator", phase.name), t.by("controller-runtime", "peer-operator", phase.name))...)
		}
		rows = append(rows, r)
	}
	return rows
}

// measureOperator runs an operator on new Websites. It then stops the operator, changes every
// fiftieth Website, and starts the operator again. Those changes show when it has caught up.
func (s *server) measureOperator(t task, url string) (first, restart figures) {
	ctx := context.Background()
	crd := work.Must(kube.ParseManifest(work.Must(os.ReadFile("../examples/operator/crd.yaml"))))
	work.Must(s.client.ApplyManifest(ctx, "compare", crd))
	work.Must(s.objects(kube.ConfigMaps).WithName("pages").Apply(ctx, "compare", kube.Object{}))
	sites := s.objects(websiteKind)
	setImage := func(i int, image string) {
		work.Must(sites.WithName(work.PodName(i)).Apply(ctx, "compare", kube.Object{"spec": kube.Object{"image": image, "configMap": "pages"}}))
	}
	inParallel(t.count, func(i int) { setImage(i, "web:1") })
	first = s.runOperator(t, url, 1, t.count)
	changes := max(t.count/50, 1)
	inParallel(changes, func(i int) { setImage(t.count-1-50*i, "web:2") })
	restart = s.runOperator(t, url, 2, changes)

	inParallel(t.count, func(i int) {
		work.Must(sites.Patch(ctx, work.PodName(i), kube.MergePatch(kube.Object{"metadata": kube.Object{"finalizers": nil}})))
		work.Check(sites.Delete(ctx, work.PodName(i)))
	})
	work.Check(s.objects(kube.Deployments).WithLabelSelector("example.com/website").DeleteAll(ctx))
	work.Check(s.objects(kube.CoreEvents).WithField("involvedObject.kind", "Website").DeleteAll(ctx))
	return first, restart
}

func (s *server) objects(kind kube.Kind) kube.Resource[kube.Object] {
	return kube.For[kube.Object](s.client, kind).InNamespace("default")
}

// runOperator runs an operator until it has reported that generation for that many Websites.
func (s *server) runOperator(t task, url string, generation, websites int) figures {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	sites := kube.As[website](s.objects(websiteKind))
	reported := kube.NewCache(sites.Where(func(w website) bool { return w.Status.ObservedGeneration == generation }), nil)
	go func() { _ = reported.Run(ctx) }() // WaitSynced and the timeout cover its errors
	work.Check(reported.WaitSynced(ctx))

	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, programPath(t.program), "-listen=127.0.0.1:0") // the peer reads no flags
	cmd.Env, cmd.Stderr = []string{"KUBECONFIG=" + s.kubeconfig(url)}, &output
	requests, serverCPU, started := s.operatorRequests(), s.cpu(), time.Now()
	work.Check(cmd.Start())
	for changed := reported.Changed(); reported.Len() < websites; changed = reported.Changed() {
		select {
		case <-changed:
		case <-ctx.Done():
			log.Fatalf("%s by %s: %v after %d of %d Websites\n%s", t.work, t.client, cmd.Wait(), reported.Len(), websites, &output)
		}
	}
	f := figures{"wall": time.Since(started).Seconds(), "server": s.cpu() - serverCPU, "peak": float64(work.PeakMemory(cmd.Process.Pid))}
	time.Sleep(300 * time.Millisecond) // for the last Events, and the runs that the last writes cause
	work.Check(cmd.Process.Signal(syscall.SIGTERM))
	if err := cmd.Wait(); err != nil {
		log.Fatalf("%s by %s: %v\n%s", t.work, t.client, err, &output)
	}
	f["cpu"], f["requests"] = cpuOf(cmd), s.operatorRequests()-requests
	return f
}

// cpuOf returns the user and system seconds of a command that has ended.
func cpuOf(cmd *exec.Cmd) float64 {
	return (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
}

// operatorRequests returns how many requests, other than watches, the server has had for an operator's kinds.
func (s *server) operatorRequests() (total float64) {
	resp := work.Must(s.client.Do(work.Must(http.NewRequest(http.MethodGet, "/metrics", nil))))
	work.Check(kube.CheckResponse(resp))
	text := string(work.Must(io.ReadAll(resp.Body)))
	work.Check(resp.Body.Close())
	counter := regexp.MustCompile(`^apiserver_request_total\{.*,resource="(\w+)".*verb="(\w+)".*\} (\S+)`)
	for line := range strings.Lines(text) {
		if m := counter.FindStringSubmatch(line); m != nil && m[2] != "WATCH" && slices.Contains([]string{"websites", "deployments", "events", "configmaps"}, m[1]) {
			total += work.Must(strconv.ParseFloat(m[3], 64))
		}
	}
	return total
}
