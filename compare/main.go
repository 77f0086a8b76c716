// Compare seeds a throwaway control plane with pods, and prints what the same work
// costs with this library and with client-go. Run it in this folder, on Linux.
//
//	go run .                     # everything
//	go run . -rows 'list|cache'  # two rows; -help names them all
//	go run . -rows 'write-.*'    # Update, Apply and Create
//	go run . -rows 'operator.*'  # beside controller-runtime
//
// Seeding takes minutes. To measure again and again, keep a server running:
//
//	go run . -keep server.json   # seeds it, writes the file, and waits for Ctrl-C
//	go run . -reuse server.json -rows list -runs 3
package main

import (
	"flag"
	"fmt"
	"log"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

func main() {
	pods := flag.Int("pods", 10_000, "how many pods to list; there are a fifth as many custom resources, Gets, writes and watch events; the other sizes follow it too")
	runs := flag.Int("runs", 9, "how many runs each median is taken from; operators and manifests get at most three, and writes, watches and delays are measured once")
	pattern := flag.String("rows", ".*", "a regular expression for the whole names of the rows to run, of: "+strings.Join(rowNames(allRows(*pods)), " "))
	keep := flag.String("keep", "", "measure nothing, but keep a seeded server running and describe it in this `file`")
	reuse := flag.String("reuse", "", "use the server that -keep described in this `file`")
	flag.Parse()
	if runtime.GOOS != "linux" || *pods < 100 || *pods%100 != 0 || *runs < 1 || flag.NArg() > 0 {
		log.Fatal("the benchmark needs Linux, a multiple of 100 pods and at least one run, and takes only flags")
	}
	rows, err := selectRows(allRows(*pods), *pattern)
	if err != nil {
		log.Fatal(err)
	}
	if *keep != "" {
		keepServer(*keep, tasksOf(rows))
		return
	}
	buildFor(rows)
	fmt.Printf("%s, %d cores\n", runtime.Version(), runtime.NumCPU())
	results := measureAll(tasksOf(rows), *reuse, *runs)
	printRatios(rows, results)
	if slices.Contains(rowNames(rows), footprintRow) {
		printFootprints()
	}
}

func rowNames(rows []row) (names []string) {
	for _, r := range rows {
		names = append(names, r.name)
	}
	return names
}

func selectRows(all []row, pattern string) ([]row, error) {
	wanted, err := regexp.Compile("^(?:" + pattern + ")$")
	if err != nil {
		return nil, fmt.Errorf("-rows: %w", err)
	}
	rows := slices.DeleteFunc(slices.Clone(all), func(r row) bool { return !wanted.MatchString(r.name) })
	if len(rows) == 0 {
		return nil, fmt.Errorf("-rows %q matches none of %v", pattern, rowNames(all))
	}
	return rows, nil
}

// measureAll seeds what the tasks need, runs them, and prints their figures.
func measureAll(tasks []task, reuse string, runs int) map[task]figures {
	if len(tasks) == 0 {
		return nil
	}
	s, stop := openServer(reuse)
	defer stop()
	s.seedFor(tasks)
	fmt.Printf("%s; lists, caches and Gets are medians of %d runs\n", s.Versions, runs)
	before := readMachineTime()
	results := s.measure(tasks, runs)
	fmt.Printf("The host took %.0f%% of this machine's time for other guests.\n", 100*readMachineTime().stolenSince(before))
	printWork(tasks, results)
	printWrites(tasks, results)
	printReads(tasks, results)
	printDelays(tasks, results)
	return results
}
