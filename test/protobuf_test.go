package kube_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

const protobufType = "application/vnd.kubernetes.protobuf"

// pb returns a field of a message that holds these strings or fields.
func pb(number int, content ...string) string {
	data := strings.Join(content, "")
	return string(binary.AppendUvarint(binary.AppendUvarint(nil, uint64(number<<3|2)), uint64(len(data)))) + data
}

func pbInt(number, value int) string {
	return string(binary.AppendUvarint(binary.AppendUvarint(nil, uint64(number<<3)), uint64(value)))
}

func envelope(kind, object string) string {
	return "k8s\x00" + pb(1, pb(1, "v1"), pb(2, kind)) + pb(2, object) + pb(3) + pb(4)
}

func pbMap(name, version string) string {
	return pb(1, pb(1, name), pb(5, name), pb(6, version)) + pb(2, pb(1, "k"), pb(2, "v"))
}

func pbList(items ...string) string {
	list := pb(1, pb(2, "1"))
	for _, item := range items {
		list += pb(2, item)
	}
	return envelope("ConfigMapList", list)
}

func pbEvent(typ, object string) string {
	frame := pb(1, typ) + pb(2, pb(1, object))
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(frame)))) + frame
}

func pbStatus(code int, reason, details string) string {
	return envelope("Status", pb(1)+pb(2, "Failure")+pb(3, "the message")+pb(4, reason)+pb(5, details)+pbInt(6, code))
}

func inProtobuf(resp *http.Response, err error) (*http.Response, error) {
	resp.Header = http.Header{"Content-Type": {protobufType}}
	return resp, err
}

func listOf[T any](t testing.TB, kind kube.Kind, body string) ([]T, error) {
	c := faulty(t, func(*http.Request) (*http.Response, error) { return inProtobuf(respond(200, body)) },
		func(c *kube.Config) { c.Timeouts.Read = 90 * time.Millisecond }) // too short for a retry
	return kube.For[T](c, kind).List(t.Context())
}

// contentType lists a kind on a real server, and returns the type of the response.
func contentType[T any](t *testing.T, kind kube.Kind, narrow ...func(kube.Resource[T]) kube.Resource[T]) (got string) {
	config := kubetest.Config(t)
	config.Logger = new(logbook).logger()
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil {
				got, _, _ = strings.Cut(resp.Header.Get("Content-Type"), ";")
			}
			return resp, err
		})
	}
	r := kube.For[T](kubetest.Connect(t, config), kind)
	for _, f := range narrow {
		r = f(r)
	}
	must(r.List(t.Context()))(t)
	return got
}

func TestProtobufIsUsedOnlyIfItGivesTheSame(t *testing.T) {
	t.Parallel()
	type metadata struct{ Metadata kube.ObjectMeta }
	custom := widgets(t, kubetest.Client(t))
	equal(t, []string{
		contentType[configMap](t, kube.ConfigMaps),
		contentType[metadata](t, custom),
		contentType[specOf[struct{ NodeName, Overhead any }]](t, kube.Pods),
		contentType[struct{ Spec struct{ Group string } }](t, kube.CustomResourceDefinitions),
	}, slices.Repeat([]string{protobufType}, 4))
	equal(t, []string{
		contentType[kube.Object](t, kube.ConfigMaps),
		contentType[sized](t, custom),
		contentType[specOf[json.RawMessage]](t, kube.Pods),
		contentType[specOf[struct{ Containers []any }]](t, kube.Pods),
		contentType[specOf[struct{ NewerThanTheTable string }]](t, kube.Pods),
		contentType[specOf[struct{ VolumeClaimTemplates []struct{ Kind string } }]](t, kube.StatefulSets),
		contentType(t, kube.ConfigMaps, func(r kube.Resource[metadata]) kube.Resource[metadata] {
			return kube.As[metadata](kube.As[configMap](r).Where(func(configMap) bool { return true }))
		}),
	}, slices.Repeat([]string{"application/json"}, 7))
}

type specOf[S any] struct {
	Spec S `json:"spec"`
}

func TestProtobufListThatIsCutIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body := pbList(pbMap("a", "1"), pbMap("b", "1"))
		equal(t, names(must(listOf[configMap](t, kube.ConfigMaps, body))(t)), []string{"a", "b"})
		for length := range len(body) {
			fails(t, errOf(listOf[configMap](t, kube.ConfigMaps, body[:length])), io.ErrUnexpectedEOF)
		}
		for _, damaged := range []string{
			body + "x", "k9s" + body[3:], pbList(pb(1, "\xff")), pbList(pb(1, pb(1, "a"), pb(1, "b"))), pbList(pb(1, pbInt(1, 1))),
			pbList(pb(2, pb(1, "k"), pb(2, "hunter2")) + pb(1) + pb(2)), envelope("ConfigMapList", pb(2)), envelope("ConfigMap", pbMap("a", "1")),
		} {
			_, err := listOf[configMap](t, kube.ConfigMaps, damaged)
			fails(t, err, nil, "GET")
			lacks(t, err.Error(), "hunter2")
		}
	})
}

func TestProtobufListIsRetriedIfItBreaksOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, requests := pbList(pbMap("a", "1"), pbMap("b", "1")), 0
		c := faulty(t, func(req *http.Request) (*http.Response, error) {
			if requests++; requests == 1 {
				return inProtobuf(slowly(req, body[:len(body)-10], 0, errors.New("reset")))
			}
			return inProtobuf(&http.Response{StatusCode: 200, Body: io.NopCloser(iotest.OneByteReader(strings.NewReader(body)))}, nil)
		})
		equal(t, names(must(configMaps(c).List(t.Context()))(t)), []string{"a", "b"})
	})
}

// watchStream watches a collection whose first stream has this body, and whose later lists have the object "relisted".
func watchStream(t *testing.T, body string) *watching[configMap] {
	var streams atomic.Int32
	return startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		switch {
		case isWatch(req) && streams.Add(1) == 1:
			return inProtobuf(slowly(req, body, 2*time.Second, io.EOF))
		case isWatch(req):
			return hanging(req.Context(), "")
		case streams.Load() == 0:
			return inProtobuf(respond(200, pbList()))
		}
		return inProtobuf(respond(200, pbList(pbMap("relisted", "1"))))
	})), kube.WatchOptions{})
}

// eventsSoon returns the names in the events of the next seconds.
func eventsSoon(w *watching[configMap]) (got []string) {
	for pass(4 * time.Second); len(w.events) > 0; {
		got = append(got, (<-w.events).Key.Name)
	}
	return got
}

func TestProtobufStreamThatIsCutResumes(t *testing.T) {
	first := pbEvent("ADDED", envelope("ConfigMap", pbMap("a", "2")))
	body := first + pbEvent("ADDED", envelope("ConfigMap", pbMap("b", "3")))
	for length := range len(body) + 1 {
		synctest.Test(t, func(t *testing.T) {
			w := watchStream(t, body[:length])
			equal(t, strings.Join(eventsSoon(w), ""), "ab"[:length/len(first)])
			if cut := slices.ContainsFunc(w.reports.all(), func(r kube.WatchReport) bool {
				return errors.Is(r.Err, io.ErrUnexpectedEOF)
			}); cut != (length%len(first) != 0) {
				t.Errorf("after %d bytes, with events of %d: got a report of a cut: %v", length, len(first), cut)
			}
		})
	}
}

func TestProtobufEventThatIsGarbledOrExpiredCausesARelist(t *testing.T) {
	for name, body := range map[string]string{
		"no envelope":  pbEvent("ADDED", pbMap("a", "2")),
		"bad object":   pbEvent("ADDED", envelope("ConfigMap", "\xff")),
		"no name":      pbEvent("ADDED", envelope("ConfigMap", "")),
		"unknown type": pbEvent("ADDED\n", envelope("ConfigMap", pbMap("a", "2"))),
		"empty frame":  "\x00\x00\x00\x00",
		"too large":    "\x04\x00\x00\x01",
		"JSON":         eventLine("ADDED", "a", "2"),
		"expired":      pbEvent("ERROR", pbStatus(410, "Expired", "")),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { equal(t, eventsSoon(watchStream(t, body)), []string{"relisted"}) })
		})
	}
}

func TestProtobufStatusKeepsItsMeaning(t *testing.T) {
	details := pb(4, pb(1, "ResourceVersionTooLarge"), pb(2, "too large"), pb(3, "f")) + pbInt(5, 600)
	want := kube.StatusError{Code: 504, Reason: "Timeout", Message: "the message", RetryAfter: 600 * time.Second,
		Causes: []kube.StatusCause{{Reason: "ResourceVersionTooLarge", Message: "too large", Field: "f"}}}
	verify := func(t *testing.T, err error) {
		var got *kube.StatusError
		if !errors.As(err, &got) {
			t.Fatalf("got %v, want a StatusError", err)
		}
		equal(t, []any{got.Code, got.Reason, got.Message, got.RetryAfter, got.Causes}, []any{want.Code, want.Reason, want.Message, want.RetryAfter, want.Causes})
	}
	synctest.Test(t, func(t *testing.T) {
		c := faulty(t, func(*http.Request) (*http.Response, error) {
			return inProtobuf(respond(504, pbStatus(504, "Timeout", details)))
		})
		verify(t, errOf(configMaps(c).List(t.Context())))
		w := watchStream(t, pbEvent("ERROR", pbStatus(504, "Timeout", details)))
		pass(time.Second)
		reports := w.reports.all()
		verify(t, reports[len(reports)-1].Err)
	})
}

func TestProtobufErrorsOfARealServer(t *testing.T) {
	t.Parallel()
	maps := configMaps(kubetest.Client(t))
	fails(t, errOf(maps.WithField("data.k", "v").List(t.Context())), kube.ErrInvalid, "data.k")
	for _, err := range maps.WithField("data.k", "v").Watch(t.Context(), nil) {
		fails(t, err, kube.ErrInvalid, "data.k")
	}
}

type revision struct {
	Data json.RawMessage `json:"data"`
}

type schema struct {
	Not *schema `json:"not"`
}

type crdSchemas = specOf[struct {
	Versions []struct {
		Schema struct{ OpenAPIV3Schema schema }
	}
}]

func TestProtobufHasLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		embedded := func(text string) ([]revision, error) {
			return listOf[revision](t, kube.ControllerRevisions, pbList(pb(2, pb(1, text))))
		}
		equal(t, string(must(embedded("{\n\"a\": \"<\"}"))(t)[0].Data), `{"a":"\u003c"}`)
		fails(t, errOf(embedded(`1,"revision":2`)), nil, "malformed protobuf")
		fails(t, errOf(embedded(strings.Repeat("[", 10_001)+strings.Repeat("]", 10_001))), nil, "nested")

		nested := ""
		for range 10_001 {
			nested = pb(28, nested)
		}
		fails(t, errOf(listOf[crdSchemas](t, kube.CustomResourceDefinitions, pbList(pb(2, pb(7, pb(4, pb(1, nested))))))), nil, "nested")

		// The first claims a length that it does not have, and the second grows as JSON.
		claim := "k8s\x00" + pb(1, pb(2, "List")) + "\x12\xff\xff\xff\x7f" + pb(1) + "\x12\x81\x80\x80\x20" + "........"
		fails(t, errOf(listOf[configMap](t, kube.ConfigMaps, claim)), nil, "64 MiB")
		fails(t, errOf(listOf[configMap](t, kube.ConfigMaps, pbList(pb(1, pb(1, string(bytes.Repeat([]byte{0}, 11<<20))))))), nil, "64 MiB")
	})
}

// FuzzProtobuf checks that any response is refused, or becomes valid JSON.
func FuzzProtobuf(f *testing.F) {
	type pod struct {
		Metadata struct {
			kube.ObjectMeta
			ManagedFields []struct{ Time, FieldsV1 any }
		}
		Spec struct {
			Volumes    []struct{ EmptyDir *struct{ SizeLimit any } }
			Containers []struct {
				Args          []string
				LivenessProbe *struct{ TCPSocket struct{ Port any } }
			}
			HostPID bool
		}
	}
	metadata := pb(1, pb(1, "a"), pbInt(7, 1), pb(8, pbInt(1, 1)), pb(11, pb(1, "k"), pb(2, "v")), pb(17, pb(7, pb(1, "{}"))))
	spec := pb(2, pb(1, pb(2, pb(2, pb(2, pb(1, "1Gi"))))), pb(2, pb(4, "a"), pb(4, "b"), pb(10, pb(1, pb(3, pb(1, pbInt(1, 0), pbInt(2, 80)))))), pbInt(12, 1))
	equal(f, len(must(listOf[pod](f, kube.Pods, pbList(metadata+spec)))(f)), 1)
	f.Add(metadata+spec, false)
	f.Add(pbList(metadata+spec, metadata), true)
	f.Add(pbStatus(500, "", ""), true)
	f.Fuzz(func(t *testing.T, data string, isBody bool) {
		if !isBody {
			data = pbList(data)
		}
		if _, err := listOf[pod](t, kube.Pods, data); err != nil {
			lacks(t, err.Error(), "malformed JSON")
		}
	})
}

func TestAMisspeltTagIsLoggedOnce(t *testing.T) {
	type pod struct {
		Status struct {
			PodIP    string `json:"podIp"`
			Replicas int    `json:"replicas"` // other kinds have it, so a newer pod may
			Other    string
		}
		Spec struct {
			NodeSelector struct {
				Zone string `json:"myZone"`
			} `json:"nodeSelector"`
		} `json:"spec"`
	}
	for name, use := range map[string]func(*testing.T, kube.Resource[pod]){
		"List": func(t *testing.T, r kube.Resource[pod]) { must(r.List(t.Context()))(t) },
		"Update": func(t *testing.T, r kube.Resource[pod]) {
			must(r.Update(t.Context(), "a", func(*pod) error { return nil }))(t)
		},
		"Watch": func(t *testing.T, r kube.Resource[pod]) { startWatch(t, r, kube.WatchOptions{}).connected(1) },
	} {
		t.Run(name, func(t *testing.T) {
			logs := &logbook{}
			c := faulty(t, func(req *http.Request) (*http.Response, error) {
				if isWatch(req) {
					return hanging(req.Context(), "")
				}
				return respond(200, emptyList)
			}, func(c *kube.Config) { c.Logger = logs.logger() })
			for _, kind := range []kube.Kind{kube.Pods, kube.Pods, {Group: "example.com", Version: "v1", Name: "Pod", Plural: "pods"}} {
				use(t, kube.For[pod](c, kind))
			}
			equal(t, linesWith(logs, "WARN"), 1)
			equal(t, linesWith(logs, "field=/status/podIp"), 1)
		})
	}
}
