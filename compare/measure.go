package main

import (
	"bufio"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kube/kube/compare/internal/work"
)

// figures maps a name, such as "cpu" or "peak", to seconds, bytes or a count.
type figures map[string]float64

// measure returns the median figures of each task.
func (s *server) measure(tasks []task, runs int) map[task]figures {
	relay := startDelayRelay(s.address(), 20*time.Millisecond)
	defer func() { _ = relay.Close() }()
	urls := map[bool]string{false: s.URL, true: "https://" + relay.Addr().String()}
	slow := slices.DeleteFunc(slices.Clone(tasks), func(t task) bool { return !t.setsUp() })
	tasks = slices.DeleteFunc(slices.Clone(tasks), task.setsUp)
	samples := s.measureWithSetUp(slow, urls, min(runs, 3))
	watches := slices.DeleteFunc(slices.Clone(tasks), func(t task) bool { return !t.watches() })
	writers := slices.DeleteFunc(slices.Clone(tasks), func(t task) bool { return !t.writes() })
	turns, random := slices.DeleteFunc(slices.Clone(tasks), task.writes), rand.New(rand.NewPCG(1, 1))
	if len(turns) == 0 {
		runs = 0
	}
	// The tasks take turns, so that a slow minute of the machine hits them all. In a fixed
	// order, the server's garbage collection would fall on the same task in every run.
	for run := range runs {
		log.Printf("run %d of %d", run+1, runs)
		random.Shuffle(len(turns), func(i, j int) { turns[i], turns[j] = turns[j], turns[i] })
		for _, t := range turns {
			// Once a kind has had no write for minutes, the server reads later pages from etcd.
			s.change(t.data, 1)
			if !t.watches() && t.name != "delay" {
				samples[t] = append(samples[t], s.start(t, urls[t.delayed]).wait())
			}
		}
	}
	if len(watches) > 0 {
		maps.Copy(samples, s.measureWatches(watches))
	}
	maps.Copy(samples, s.measureDelays(tasks))
	results := s.measureWrites(writers, random) // last, since what they create stays
	for t, all := range samples {
		results[t] = medians(all)
	}
	return results
}

// measureWithSetUp has the tasks of operators and manifests take turns.
func (s *server) measureWithSetUp(tasks []task, urls map[bool]string, runs int) map[task][]figures {
	samples, random := map[task][]figures{}, rand.New(rand.NewPCG(1, 1))
	for range runs {
		for _, i := range random.Perm(len(tasks)) {
			switch t := tasks[i]; t.name {
			case "manifest-parse", "manifest-apply":
				samples[t] = append(samples[t], s.measureBundle(t))
			case "operator-first": // its restart is the next task of the same client
				log.Printf("%s by %s", t.work, t.client)
				next := tasks[i+1+slices.IndexFunc(tasks[i+1:], func(next task) bool { return next.client == t.client })]
				first, restart := s.measureOperator(t, urls[t.delayed])
				samples[t], samples[next] = append(samples[t], first), append(samples[next], restart)
			}
		}
	}
	return samples
}

// measureWatches has three processes of each task watch the same writes, because
// the writes take far longer than the watching. The other tasks then replay those writes.
func (s *server) measureWatches(tasks []task) map[task][]figures {
	var watchers []process
	var replays []task
	s.replayFrom = s.touch(tasks[0].data, 0)
	for _, t := range slices.Repeat(tasks, 3) {
		if t.name == "replay" {
			replays = append(replays, t)
			continue
		}
		p := s.start(t, s.URL)
		p.awaitReady()
		watchers = append(watchers, p)
	}
	log.Printf("making %d changes", tasks[0].count)
	s.change(tasks[0].data, tasks[0].count)
	samples := map[task][]figures{}
	for _, p := range watchers {
		f := p.wait()
		delete(f, "wall") // both of these measure the writes
		delete(f, "server")
		samples[p.task] = append(samples[p.task], f)
	}
	for _, t := range slices.Repeat(replays, 3) {
		samples[t] = append(samples[t], s.start(t, s.URL).wait())
	}
	return samples
}

// measureDelays has the clients of each dataset follow the same writes.
func (s *server) measureDelays(tasks []task) map[task][]figures {
	byData := map[dataset][]task{}
	for _, t := range tasks {
		if t.name == "delay" {
			byData[t.data] = append(byData[t.data], t)
		}
	}
	samples := map[task][]figures{}
	for data, tasks := range byData {
		var watchers []process
		for _, t := range tasks {
			p := s.start(t, s.URL)
			p.awaitReady()
			watchers = append(watchers, p)
		}
		log.Printf("timing %d writes among %s", timedWrites, data.namespace())
		ticks := time.Tick(writeInterval)
		for i := range timedWrites {
			<-ticks
			s.touch(data, i)
		}
		for _, p := range watchers {
			samples[p.task] = []figures{p.wait()}
		}
	}
	return samples
}

// measureWrites runs each task once, since writes take long. The processes take many short
// turns instead, and the wall time and the server's CPU are the sums over those turns.
func (s *server) measureWrites(tasks []task, random *rand.Rand) map[task]figures {
	results := map[task]figures{}
	if len(tasks) == 0 {
		return results
	}
	var writers []process
	for _, t := range tasks {
		p := s.start(t, s.URL)
		p.awaitReady()
		writers, results[t] = append(writers, p), figures{}
	}
	for turn := range work.WriteTurns {
		log.Printf("writes, turn %d of %d", turn+1, work.WriteTurns)
		random.Shuffle(len(writers), func(i, j int) { writers[i], writers[j] = writers[j], writers[i] })
		for _, p := range writers {
			serverCPU, started := s.cpu(), time.Now()
			work.Must(io.WriteString(p.in, "\n"))
			p.awaitReady()
			results[p.task]["wall"] += time.Since(started).Seconds()
			results[p.task]["server"] += s.cpu() - serverCPU
		}
	}
	for _, p := range writers {
		f := p.wait()
		maps.Copy(f, results[p.task])
		results[p.task] = f
	}
	return results
}

type process struct {
	task      task
	server    *server
	cmd       *exec.Cmd
	in        io.Writer
	out       *bufio.Reader
	started   time.Time
	serverCPU float64 // at the start
}

func (s *server) start(t task, url string) process {
	cmd := exec.Command(programPath(t.program), t.name, t.data.namespace(), strconv.Itoa(t.count))
	cmd.Env = []string{"KUBECONFIG=" + s.kubeconfig(url), "SERVER=" + url, "TOKEN=" + s.Token, "CA=" + string(s.CA), "BUNDLE=" + s.bundlePath(), "REPLAY_FROM=" + s.replayFrom}
	if t.lowGOGC {
		cmd.Env = append(cmd.Env, "GOGC=25")
	}
	if t.collected {
		s.collectGarbage()
	}
	cmd.Stderr = os.Stderr
	in, out := work.Must(cmd.StdinPipe()), bufio.NewReader(work.Must(cmd.StdoutPipe()))
	p := process{task: t, server: s, cmd: cmd, in: in, out: out, serverCPU: s.cpu(), started: time.Now()}
	work.Check(cmd.Start())
	return p
}

// awaitReady reads the line with which a process says that it waits for the benchmark.
func (p process) awaitReady() {
	if _, err := p.out.ReadString('\n'); err != nil {
		log.Fatalf("%s by %s: %v", p.task.work, p.task.client, p.cmd.Wait())
	}
}

// wait collects the figures that the process prints. The first one comes when the
// measured work is done, which stops the clocks for wall time and the server's CPU.
func (p process) wait() figures {
	_, _ = p.out.Peek(1) // if the process has failed, Wait says so
	f := figures{"wall": time.Since(p.started).Seconds(), "server": p.server.cpu() - p.serverCPU}
	for lines := bufio.NewScanner(p.out); lines.Scan(); {
		name, value, _ := strings.Cut(lines.Text(), " ")
		f[name] = work.Must(strconv.ParseFloat(value, 64))
	}
	if err := p.cmd.Wait(); err != nil {
		log.Fatalf("%s by %s: %v", p.task.work, p.task.client, err)
	}
	return f
}

func medians(samples []figures) figures {
	middle := figures{}
	for name := range samples[0] {
		var values []float64
		for _, f := range samples {
			values = append(values, f[name])
		}
		slices.Sort(values)
		middle[name] = (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	return middle
}

// machineTime is the ticks that all cores have had, and those that a hypervisor kept from them.
type machineTime struct{ all, stolen float64 }

func readMachineTime() (m machineTime) {
	for _, ticks := range strings.Fields(string(work.Must(os.ReadFile("/proc/stat"))))[1:9] { // the last of these is "steal"
		m.stolen = work.Must(strconv.ParseFloat(ticks, 64))
		m.all += m.stolen
	}
	return m
}

func (m machineTime) stolenSince(before machineTime) float64 {
	return (m.stolen - before.stolen) / (m.all - before.all)
}
