// Package work is the frame of each program that the benchmark measures. A program
// prints its figures as lines of a name and a number.
package work

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// Task is what the command line asks for.
type Task struct {
	Name, Namespace string
	Count           int // of the objects or events to see
	Gzip            bool

	cpuBefore time.Duration // spent before Ready, and not counted
	done      bool
	requests  atomic.Int64
}

// Main runs the task and prints its figures. The function run returns how many
// pods it saw, and any cache whose live heap is to be measured.
func Main(run func(*Task) (seen int, cache any)) {
	if len(os.Args) != 4 {
		log.Fatal("usage: TASK NAMESPACE COUNT")
	}
	name, plain := strings.CutSuffix(os.Args[1], "-plain")
	task := &Task{Name: name, Namespace: os.Args[2], Count: Must(strconv.Atoi(os.Args[3])), Gzip: !plain}
	seen, cache := run(task)
	if seen != task.Count {
		log.Fatalf("%s saw %d pods, want %d", task.Name, seen, task.Count)
	}
	if !task.done {
		task.Done()
	}
	if cache != nil {
		runtime.GC()
		runtime.GC() // the second empties the pools
		fmt.Println("heap", memStats().HeapAlloc)
		runtime.KeepAlive(cache)
	}
}

// Ready tells the benchmark that a watch has started, or that writes can. CPU time counts from here.
func (t *Task) Ready() {
	t.cpuBefore = cpuTime()
	fmt.Println("ready")
}

// Done ends the measured part of a task. Main calls it unless the task has.
func (t *Task) Done() {
	t.done = true
	fmt.Println("cpu", (cpuTime() - t.cpuBefore).Seconds())
	fmt.Println("peak", PeakMemory(os.Getpid()))
}

// TimeReads prints the seconds and the allocations that one call of read takes.
// It passes the name of each pod in turn, and read must see want pods each time.
func (t *Task) TimeReads(figure string, want int, read func(name string) (seen int)) {
	names := make([]string, t.Count)
	for i := range names {
		names[i] = PodName(i)
	}
	calls := 50_000 / want
	runtime.GC() // so that the garbage of the sync is not collected on this clock
	allocations, start := memStats().Mallocs, time.Now()
	for i := range calls {
		if seen := read(names[i%len(names)]); seen != want {
			log.Fatalf("%s saw %d pods, want %d", figure, seen, want)
		}
	}
	fmt.Println(figure, time.Since(start).Seconds()/float64(calls))
	fmt.Println(figure+"-allocations", float64(memStats().Mallocs-allocations)/float64(calls))
}

// SentAt is the annotation in which a write says when it was sent.
const SentAt = "sent-at"

// Delays collects the seconds from each write to its event.
type Delays []float64

// Add takes the annotations of an object whose event has just come.
func (d *Delays) Add(annotations map[string]string) {
	*d = append(*d, time.Since(Must(time.Parse(time.RFC3339Nano, annotations[SentAt]))).Seconds())
}

// Print prints the median, the 99th percentile and the worst delay.
func (d Delays) Print() {
	slices.Sort(d)
	fmt.Println("median", d[len(d)/2])
	fmt.Println("p99", d[len(d)*99/100])
	fmt.Println("worst", d[len(d)-1])
}

func memStats() (stats runtime.MemStats) {
	runtime.ReadMemStats(&stats)
	return stats
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	Check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// PeakMemory returns the most bytes that a process has had in memory. It does not use
// getrusage, whose figure starts at the parent's.
func PeakMemory(pid int) int {
	_, rest, _ := strings.Cut(string(Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))), "VmHWM:")
	return Must(strconv.Atoi(strings.Fields(rest)[0])) << 10
}

// PodName returns the name of the pod with that number.
func PodName(i int) string { return "web-" + strconv.Itoa(i) }

// GroupSize is how many pods have the same Group.
const GroupSize = 10

// Group is the value by which pods are indexed: the name without its last digit.
func Group(name string) string { return name[:len(name)-1] }

// Running returns 1 for a pod whose fields were decoded.
func Running(name, node, phase, ip string) int {
	if name == "" || node == "" || phase != "Running" || ip == "" {
		return 0
	}
	return 1
}

// Must ends the program if there is an error.
func Must[T any](v T, err error) T {
	Check(err)
	return v
}

// Check ends the program if there is an error.
func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
