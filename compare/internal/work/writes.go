package work

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	// WriteTurns is how many turns a client gets for its writes.
	WriteTurns = 20
	// Stamp is the annotation that each write sets to a new value.
	Stamp = "example.com/stamp"
	// Applied is the name of the object that a client applies.
	Applied = "applied"
	// Manager is the field manager that applies it.
	Manager = "writer"
)

// Writes reports whether a task is one that writes, and gives its verb and whether
// it is about custom resources. Such a task has a name like "write-update-custom".
func (t *Task) Writes() (verb string, custom, ok bool) {
	verb, ok = strings.CutPrefix(t.Name, "write-")
	verb, custom = strings.CutSuffix(verb, "-custom")
	return verb, custom, ok
}

// WriteInTurns calls write Count times, with a new stamp each time. The function write
// returns the annotations in the server's response, which must have that stamp.
// A turn starts with a line on standard input, and ends with one on standard output.
func (t *Task) WriteInTurns(write func(stamp string) (annotations map[string]string)) (seen int) {
	t.Ready()
	for range WriteTurns {
		Must(fmt.Scanln())
		for range t.Count / WriteTurns {
			stamp := strconv.FormatInt(time.Now().UnixNano(), 36)
			if got := write(stamp)[Stamp]; got != stamp {
				log.Fatalf("%s: got the stamp %q in the response, want %q", t.Name, got, stamp)
			}
			seen++
		}
		fmt.Println("ready")
	}
	t.Done()
	fmt.Println("requests", t.requests.Load())
	return seen
}

// CountRequests wraps a client's transport.
func (t *Task) CountRequests(next http.RoundTripper) http.RoundTripper { return counter{t, next} }

type counter struct {
	task *Task
	next http.RoundTripper
}

func (c counter) RoundTrip(req *http.Request) (*http.Response, error) {
	c.task.requests.Add(1)
	return c.next.RoundTrip(req)
}

// Desired returns the metadata and the spec of testdata/pod.json as a T. It ends the
// program unless T keeps all of them, so that every client sends the same fields.
func Desired[T any]() (desired T) {
	var pod struct {
		Metadata any `json:"metadata"`
		Spec     any `json:"spec"`
	}
	Check(json.Unmarshal(Must(os.ReadFile("../testdata/pod.json")), &pod))
	want := Must(json.Marshal(pod))
	Check(json.Unmarshal(want, &desired))
	pod.Metadata, pod.Spec = nil, nil
	Check(json.Unmarshal(Must(json.Marshal(desired)), &pod))
	if got := Must(json.Marshal(pod)); string(got) != string(want) {
		log.Fatalf("%T gives %s, want %s", desired, got, want)
	}
	return desired
}
