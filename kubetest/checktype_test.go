package kubetest_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

var gizmos = kube.Kind{Group: "checktype.example.com", Version: "v1", Name: "Gizmo", Plural: "gizmos", Namespaced: true}

// wantFindings checks that CheckType reports exactly these findings, in order.
func wantFindings[T any](t *testing.T, c *kube.Client, kind kube.Kind, want ...string) {
	t.Helper()
	r := record(t, func(t testing.TB) { kubetest.CheckType[T](t, c, kind) })
	if r.message != "" {
		t.Fatal(r.message)
	}
	var got []string
	for _, message := range r.errors {
		got = append(got, strings.TrimPrefix(message, "kubetest: "+kind.String()+": "))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("findings, -want +got:\n%s", diff)
	}
}

// nobody returns a client without any permission.
func nobody(t *testing.T) *kube.Client {
	return kubetest.Connect(t, kubetest.ServiceAccount(t, kubetest.Config(t), "nobody"))
}

type selfDecoding struct{ NoSuchField int }

func (*selfDecoding) UnmarshalJSON([]byte) error { return nil }

func TestCheckTypeAcceptsRightTypes(t *testing.T) {
	t.Parallel()
	c := nobody(t)
	type phase string
	wantFindings[*struct {
		APIVersion, Kind string
		Metadata         kube.ObjectMeta `json:"metadata"`
		Spec             *struct {
			NodeSelector          struct{ Zone string }
			Priority              json.Number
			ActiveDeadlineSeconds float64
			HostNetwork           **bool `json:",omitempty"`
			Affinity              kube.Object
			Tolerations           []map[string]any
			Volumes               selfDecoding
			Containers            []struct {
				Ports         []struct{ ContainerPort int }
				Resources     struct{ Limits map[phase]string }
				LivenessProbe struct {
					HTTPGet struct{ Port json.RawMessage }
				}
				StartupProbe struct{ HTTPGet struct{ Port any } }
			}
		}
		Status struct {
			Phase      phase
			PodIP      netip.Addr
			StartTime  *time.Time
			Conditions []kube.Condition
		}
	}](t, c, kube.Pods)
	wantFindings[struct {
		Metadata struct {
			ResourceVersion   uint64 `json:"resourceVersion,string"`
			CreationTimestamp string
			Annotations       map[netip.Addr]string
			Finalizers        []string `json:"finalizers,string"` //nolint:staticcheck // encoding/json ignores the option here
		}
		Data map[string][]byte
	}](t, c, kube.Secrets)
	wantFindings[struct {
		Status struct{ Conditions []kube.Condition }
	}](t, c, kube.Deployments)
	wantFindings[struct {
		Data struct{ Any struct{ Thing int } }
	}](t, c, kube.ControllerRevisions)
	wantFindings[kube.Object](t, c, kube.Leases)
	wantFindings[any](t, c, kube.Leases)
}

func TestCheckTypeFindsEveryMistake(t *testing.T) {
	t.Parallel()
	c := nobody(t)
	type container struct {
		Image string `json:"imag"`
	}
	wantFindings[struct {
		Metadata struct {
			Name              []byte
			Namespace         string `json:"namespace,string"`
			UID               json.Number
			Generation        int32
			CreationTimestamp int64
			Labels            map[int]string
			Annotations       map[string]bool
			Finalizers        [1]string
		}
		Spec struct {
			NodeName                   string `json:"nodename"`
			HostPID                    string `json:"hostPid"`
			Priority                   uint32
			ActiveDeadlineSeconds      int64 `json:",string"`
			Overhead                   map[string]float64
			Volumes                    map[string]any
			Tolerations                kube.Object
			Affinity                   []struct{ A int }
			OS                         fmt.Stringer
			HostIPC                    time.Time
			HostNetwork                netip.Addr
			Containers, InitContainers []container
		}
		Status struct {
			Phase string `json:"phse"`
		}
	}](t, c, kube.Pods,
		`metadata.name: []uint8 cannot hold every string; use string`,
		`metadata.namespace: a field with the option ",string" cannot hold every string; use string without the option`,
		`metadata.uid: json.Number cannot hold every string; use string`,
		`metadata.generation: int32 cannot hold every 64-bit integer; use int64`,
		`metadata.creationTimestamp: int64 cannot hold a time; use time.Time`,
		`metadata.labels: map[int]string cannot hold a map with any keys; use a map with string keys`,
		`metadata.annotations.*: bool cannot hold every string; use string`,
		`metadata.finalizers: [1]string cannot hold a list of any length; use a slice`,
		`spec.nodename: the tag has the wrong case; write "nodeName"`,
		`spec.hostPid: the tag has the wrong case; write "hostPID"`,
		`spec.hostPID: string cannot hold a boolean; use bool`,
		`spec.priority: uint32 cannot hold every integer from -2147483648 to 2147483647; use int32 or int`,
		`spec.activeDeadlineSeconds: a field with the option ",string" cannot hold every 64-bit integer; use int64 without the option`,
		`spec.overhead.*: float64 cannot hold a quantity, such as "500m"; use string`,
		`spec.volumes: map[string]any cannot hold a list of any length; use a slice`,
		`spec.tolerations: kube.Object cannot hold a list of any length; use a slice`,
		`spec.affinity: []struct cannot hold an object; use a struct`,
		`spec.os: fmt.Stringer cannot hold an object; use a struct`,
		`spec.hostIPC: time.Time cannot hold a boolean; use bool`,
		`spec.hostNetwork: netip.Addr cannot hold a boolean; use bool`,
		`spec.containers[].imag: the schema has no such field; the nearest is "image"`,
		`spec.initContainers[].imag: the schema has no such field; the nearest is "image"`,
		`status.phse: the schema has no such field; the nearest is "phase"`)

	type service[Port any] struct {
		Spec struct{ Ports []struct{ TargetPort Port } }
	}
	const intOrString = " cannot hold a value that is an integer or a string; use json.RawMessage"
	wantFindings[service[int]](t, c, kube.Services, "spec.ports[].targetPort: int"+intOrString)
	wantFindings[service[*string]](t, c, kube.Services, "spec.ports[].targetPort: string"+intOrString)
	wantFindings[struct {
		Spec struct{ Selector map[string]map[string]string }
	}](t, c, kube.Deployments,
		"spec.selector.matchExpressions: map[string]string cannot hold a list of any length; use a slice")
	wantFindings[struct{ Name, Phase string }](t, c, kube.Pods,
		`Name: the schema has no such field; move it into "metadata"`, `Phase: the schema has no such field; move it into "status"`)
	wantFindings[[]string](t, c, kube.Leases, "the whole object: []string cannot hold an object; use a struct")
}

// Each field that encoding/json ignores would be a finding if CheckType saw it.
func TestCheckTypeSeesTheFieldsThatJSONSees(t *testing.T) {
	t.Parallel()
	type Left struct {
		Kind      int // hidden by a field that is less deeply embedded
		Ambiguous int
		Immutable int // hidden by a tagged field
	}
	type Right struct {
		*Right
		Ambiguous int
		Tagged    bool `json:"Immutable"`
	}
	type unexported struct{ Data map[string]string }
	type behindPointer struct{ BinaryData map[string][]byte }
	type Metadata struct{ Nme string }
	type configMap struct {
		Left `json:",inline"` //nolint:staticcheck // Kubernetes' own types are written so
		*Right
		unexported
		*behindPointer
		Metadata `json:"metadata"`
		Kind     string
		Ignored  int `json:"-"`
		private  int
	}
	_ = configMap{private: 1, unexported: unexported{}, behindPointer: nil}
	wantFindings[configMap](t, nobody(t), kube.ConfigMaps,
		`Immutable: the tag has the wrong case; write "immutable"`,
		`binaryData: encoding/json cannot fill an embedded pointer to an unexported struct; embed the struct itself`,
		`metadata.Nme: the schema has no such field; the nearest is "name"`)
}

func TestCheckTypeEndsOnRecursiveTypes(t *testing.T) {
	t.Parallel()
	type loop *loop
	type props struct {
		Properties map[string]props
		AllOf      []*props
		Default    struct{ Any int }
		Title      loop
		Typ        string
	}
	wantFindings[struct {
		Spec struct {
			Versions []struct {
				Schema struct{ OpenAPIV3Schema props }
			}
		}
	}](t, nobody(t), kube.CustomResourceDefinitions,
		`spec.versions[].schema.openAPIV3Schema.Typ: the schema has no such field; the nearest is "type"`)
}

func TestCheckTypeOfACustomResource(t *testing.T) {
	t.Parallel()
	admin := kubetest.Client(t)
	kubetest.Apply(t, admin, "testdata/gizmos.yaml")
	type free struct{ Some struct{ Field int } }
	type right struct {
		Kind                  string
		Metadata              kube.ObjectMeta
		Count                 int64
		Small                 int32
		Port                  uint16
		Octet                 uint8
		Level                 int8
		Ratio                 float32
		Text                  time.Time
		Size                  json.RawMessage
		Pair                  [2]string
		Empty                 struct{}
		Anything, Loose, Open free
		OpenList              []free
		ByName                map[string]struct{ Weight int64 }
		Template              struct {
			APIVersion, Kind, Spec string
			Metadata               kube.ObjectMeta
		}
	}
	for _, c := range []*kube.Client{nobody(t), admin} {
		wantFindings[right](t, c, gizmos)
		wantFindings[struct {
			Count      int32
			Port       int16
			Ratio      int
			Day        time.Time
			Size       string
			Empty      struct{ Phase string }
			Open       struct{ Known bool }
			ByName     map[string]struct{ Wieght int }
			Template   struct{ Metadata struct{ Lables any } }
			Conditions []kube.Condition
		}](t, c, gizmos,
			`count: int32 cannot hold every 64-bit integer; use int64`,
			`port: int16 cannot hold every integer from 1 to 65535; use int32 or int`,
			`ratio: int cannot hold a number, such as 0.5; use float64`,
			`day: time.Time cannot hold every string; use string`,
			`size: string cannot hold a value that is an integer or a string; use json.RawMessage`,
			`empty.Phase: the schema has no fields here; add this one to the CRD, or remove it`,
			`open.known: bool cannot hold every string; use string`,
			`byName.*.Wieght: the schema has no such field; the nearest is "weight"`,
			`template.metadata.Lables: the schema has no such field; the nearest is "labels"`,
			`conditions[].observedGeneration: the schema has no such field; remove it, or add it to the CRD if there is one; the nearest is "reason"`)
		wantFindings[struct{ Empty, Loose, Open map[string]string }](t, c, gizmos,
			`empty: the server drops every key here; add additionalProperties or x-kubernetes-preserve-unknown-fields to the CRD`)
	}
	withoutName, withoutPlural := gizmos, gizmos
	withoutName.Name, withoutPlural.Plural = "", ""
	for _, kind := range []kube.Kind{withoutName, withoutPlural} {
		wantFindings[struct{ Cont int }](t, admin, kind, `Cont: the schema has no such field; the nearest is "count"`)
	}
}

// dial returns a kind in a group of the client's own, and its CRD with one string field.
func dial(c *kube.Client, field string) (kube.Kind, string) {
	kind := kube.Kind{Group: c.Namespace() + ".example.com", Version: "v1", Name: "Dial", Plural: "dials"}
	return kind, fmt.Sprintf(`{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition",
		"metadata":{"name":"dials.%s"},"spec":{"group":%[1]q,"scope":"Cluster","names":{"kind":"Dial","plural":"dials"},
		"versions":[{"name":"v1","served":true,"storage":true,
		"schema":{"openAPIV3Schema":{"type":"object","properties":{%q:{"type":"string"}}}}}]}}`, kind.Group, field)
}

func TestCheckTypeWaitsForANewCRD(t *testing.T) {
	t.Parallel()
	for _, c := range []*kube.Client{kubetest.Client(t), nobody(t)} {
		admin := kubetest.Client(t)
		kind, crd := dial(c, "color")
		create(t, admin, kube.CustomResourceDefinitions, crd)
		wantFindings[struct{ Color string }](t, c, kind)
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// schemaLag makes the server seem slow to publish, which it cannot be told to be. While
// left is positive, a request for a schema gets the last schema that the server sent.
type schemaLag struct {
	left atomic.Int32
	last atomic.Value
}

func (l *schemaLag) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err != nil || resp.StatusCode != http.StatusOK || !strings.HasPrefix(req.URL.Path, "/openapi/") {
			return resp, err
		}
		sent := resp.Body
		defer func() { _ = sent.Close() }()
		body, err := io.ReadAll(sent)
		if l.left.Add(-1) < 0 {
			l.last.Store(string(body))
		}
		resp.Body = io.NopCloser(strings.NewReader(l.last.Load().(string)))
		return resp, err
	})
}

func TestCheckTypeNeverUsesAStaleSchema(t *testing.T) {
	t.Parallel()
	var lag schemaLag
	config := kubetest.Config(t)
	account := kubetest.ServiceAccount(t, config, "nobody")
	config.WrapTransport, account.WrapTransport = lag.wrap, lag.wrap
	admin := kubetest.Connect(t, config)
	kind, crd := dial(admin, "color")
	create(t, admin, kube.CustomResourceDefinitions, crd)
	wantFindings[struct{ Color string }](t, admin, kind)

	lag.left.Store(3)
	_, crd = dial(admin, "colour")
	testkit.Must(objects(admin, kube.CustomResourceDefinitions).Patch(t.Context(), "dials."+kind.Group, kube.MergePatch(json.RawMessage(crd))))(t)
	wantFindings[struct{ Color string }](t, admin, kind, `Color: the schema has no such field; the nearest is "colour"`)

	lag.left.Store(3)
	_, crd = dial(admin, "colors")
	kubetest.Apply(t, admin, folder(t, map[string]string{"crd.json": crd}))
	wantFindings[struct{ Colour string }](t, kubetest.Connect(t, account), kind, `Colour: the schema has no such field; the nearest is "colors"`)
}

func TestCheckTypeFailsWithoutASchema(t *testing.T) {
	t.Parallel()
	admin := kubetest.Client(t)
	kubetest.Apply(t, admin, "testdata/gizmos.yaml")
	missing, _ := dial(admin, "")
	fails := func(c *kube.Client, kind kube.Kind) {
		t.Helper()
		// A check that ran out of time would say "kubetest: gave up waiting".
		wantFatal(t, "kubetest: no schema of "+kind.String(), func(t testing.TB) { kubetest.CheckType[kube.Object](t, c, kind) })
	}
	fails(admin, missing)
	fails(admin, kube.Kind{})
	fails(admin, kube.Kind{Version: "v1", Plural: "pdos"})
	fails(admin, kube.Kind{Group: gizmos.Group, Version: "v0", Plural: gizmos.Plural})
	fails(admin, kube.Kind{Group: gizmos.Group, Version: "v1", Name: "Gismo", Plural: gizmos.Plural})
	fails(nobody(t), missing)

	// A server that has /openapi turned off, or a proxy that hides it, sends a 404.
	config := kubetest.Config(t)
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.URL.Path = strings.Replace(req.URL.Path, "/openapi/v3/", "/hidden/", 1)
			return next.RoundTrip(req)
		})
	}
	fails(kubetest.Connect(t, config), kube.Pods)
}
