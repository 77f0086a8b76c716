// Package work is the frame of each program that the benchmark measures.
package work

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"
	"strings"
)

// Job is what the command line asks for.
type Job struct {
	Name, Namespace string
	Count           int // of the objects or events to see
	Gzip            bool
}

// Main runs the job, and prints the bytes of peak memory and of live heap. Run
// returns how many pods it saw, and whatever must stay in the heap.
func Main(run func(Job) (seen int, held any)) {
	if len(os.Args) != 4 {
		log.Fatal("usage: JOB NAMESPACE COUNT")
	}
	name, plain := strings.CutSuffix(os.Args[1], "-plain")
	job := Job{name, os.Args[2], Must(strconv.Atoi(os.Args[3])), !plain}
	seen, held := run(job)
	if seen != job.Count {
		log.Fatalf("%s saw %d, not %d", job.Name, seen, job.Count)
	}
	var stats runtime.MemStats
	if held != nil {
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		runtime.KeepAlive(held)
	}
	fmt.Println(peak(), stats.HeapAlloc)
}

// peak does not use getrusage, whose figure starts at the parent's.
func peak() int {
	_, rest, _ := strings.Cut(string(Must(os.ReadFile("/proc/self/status"))), "VmHWM:")
	return Must(strconv.Atoi(strings.Fields(rest)[0])) << 10
}

// Ready tells the benchmark that a watch has started.
func Ready() { fmt.Println("ready") }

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
