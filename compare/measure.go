package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/work"
	"github.com/kube/kube/internal/controlplane"
)

type bench struct {
	plane  *controlplane.Plane
	client *kube.Client
	runs   int
}

type job struct {
	work, client             string // for the table
	program, name, namespace string
	count                    int
}

// A cost is that of a whole process, in seconds and bytes.
type cost struct{ cpu, wall, peak, heap float64 }

type process struct {
	cmd     *exec.Cmd
	out     *bufio.Reader
	started time.Time
}

func (b *bench) start(j job) process {
	name, eager := strings.CutSuffix(j.name, "-gogc")
	cmd := exec.Command(b.plane.Path(j.program), name, j.namespace, strconv.Itoa(j.count))
	cmd.Env = []string{"KUBECONFIG=" + b.plane.Kubeconfig, "SERVER=" + b.plane.URL, "TOKEN=" + b.plane.AdminToken, "CA=" + string(b.plane.CA.PEM)}
	if cmd.Stderr = os.Stderr; eager {
		cmd.Env = append(cmd.Env, "GOGC=25")
	}
	p := process{cmd, bufio.NewReader(work.Must(cmd.StdoutPipe())), time.Now()}
	work.Check(cmd.Start())
	return p
}

func (p process) wait() (c cost) {
	work.Must(fmt.Fscanln(p.out, &c.peak, &c.heap))
	work.Check(p.cmd.Wait())
	c.wall, c.cpu = time.Since(p.started).Seconds(), (p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()).Seconds()
	return c
}

// inTurn goes round the jobs, so that a slow minute of the machine hits them all.
func (b *bench) inTurn(jobs []job) []cost {
	costs := make([][]cost, len(jobs))
	for run := range b.runs {
		log.Printf("run %d of %d", run+1, b.runs)
		for i, j := range jobs {
			costs[i] = append(costs[i], b.start(j).wait())
		}
	}
	return medians(costs)
}

// watching has three processes for each job watch the same writes.
func (b *bench) watching(jobs []job) []cost {
	var watchers []process
	for range 3 {
		for _, j := range jobs {
			p := b.start(j)
			work.Must(p.out.ReadString('\n'))
			watchers = append(watchers, p)
		}
	}
	b.churn(jobs[0].namespace, jobs[0].count)
	costs := make([][]cost, len(jobs))
	for i, p := range watchers {
		costs[i%len(jobs)] = append(costs[i%len(jobs)], p.wait())
	}
	return medians(costs)
}

func medians(costs [][]cost) (middle []cost) {
	for _, runs := range costs {
		var cpu, wall, peak, heap []float64
		for _, c := range runs {
			cpu, wall, peak, heap = append(cpu, c.cpu), append(wall, c.wall), append(peak, c.peak), append(heap, c.heap)
		}
		middle = append(middle, cost{median(cpu), median(wall), median(peak), median(heap)})
	}
	return middle
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
