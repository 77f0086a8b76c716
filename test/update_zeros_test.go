package kube_test

import (
	"errors"
	"net/http"
	"slices"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

// refusedByUs checks for an error that the client made before it wrote anything.
func refusedByUs(t *testing.T, err, target error, parts ...string) {
	t.Helper()
	fails(t, err, target, parts...)
	isNot(t, err, kube.ErrPartlyStored)
	if errors.As(err, new(*kube.StatusError)) {
		t.Errorf("got the StatusError %v, want an error of the client's own", err)
	}
}

type podTemplateOf[S any] struct {
	Template struct {
		Spec S `json:"spec"`
	} `json:"template"`
}

// editPodSpec edits the spec in a new PodTemplate, and returns the spec as stored.
func editPodSpec[S any](t *testing.T, stored string, edit func(*S), opts ...kube.Option) (spec kube.Object, err error) {
	whole := kube.For[kube.Object](kubetest.Client(t), kube.PodTemplates)
	before := must(whole.WithName("a").Create(t.Context(), object(t, `{"template":{"spec":{`+stored+`}}}`)))(t)
	_, err = kube.As[podTemplateOf[S]](whole).Update(t.Context(), "a", func(p *podTemplateOf[S]) error { edit(&p.Template.Spec); return nil }, opts...)
	after := must(whole.Get(t.Context(), "a"))(t)
	if err != nil {
		equal(t, after, before)
	}
	return object(t, field(t, after, "template", "spec")), err
}

const oneContainer = `"containers":[{"name":"a","image":"a"}]`

func TestUpdateRefusesAZeroWithTwoMeanings(t *testing.T) {
	t.Parallel()
	type (
		toleration struct {
			Operator string `json:"operator"`
			Seconds  int    `json:"tolerationSeconds"`
		}
		added struct {
			Tolerations []toleration `json:"tolerations"`
		}
		emptyStruct struct {
			Volumes []struct {
				Name     string   `json:"name"`
				EmptyDir struct{} `json:"emptyDir,omitempty"`
			} `json:"volumes"`
		}
		mapEntries struct {
			NodeSelector struct {
				Zone string `json:"zone"`
				Disk string `json:"disk"`
			} `json:"nodeSelector"`
		}
		cleared struct {
			Grace     int  `json:"terminationGracePeriodSeconds,omitzero"`
			Automount bool `json:"automountServiceAccountToken,omitzero"`
		}
		unseen struct {
			Containers []struct {
				Security struct {
					Escalate bool `json:"allowPrivilegeEscalation"`
				} `json:"securityContext,omitzero"`
			}
		}
	)
	const mounted = oneContainer + `,"automountServiceAccountToken":true`
	for _, option := range []kube.Option{{}, kube.Lenient(), kube.OrCreate()} {
		for path, err := range map[string]error{
			"/tolerations/0/tolerationSeconds": errOf(editPodSpec(t, oneContainer, func(s *added) { s.Tolerations = []toleration{{Operator: "Exists"}} }, option)),
			"/volumes/0/emptyDir": errOf(editPodSpec(t, oneContainer, func(s *emptyStruct) {
				s.Volumes = slices.Grow(s.Volumes, 1)[:1]
				s.Volumes[0].Name = "a"
			}, option)),
			"/nodeSelector/disk":                                     errOf(editPodSpec(t, oneContainer, func(s *mapEntries) { s.NodeSelector.Zone = "a" }, option)),
			"/terminationGracePeriodSeconds":                         errOf(editPodSpec(t, mounted, func(s *cleared) { s.Grace = 0 }, option)),
			"/automountServiceAccountToken":                          errOf(editPodSpec(t, mounted, func(s *cleared) { s.Automount = false }, option)),
			"/containers/0/securityContext/allowPrivilegeEscalation": errOf(editPodSpec(t, oneContainer, func(*unseen) {}, option)),
		} {
			refusedByUs(t, err, kube.ErrInvalid, "/template/spec"+path, "pointer")
		}
	}
}

func TestUpdateWritesAZeroWithOneMeaning(t *testing.T) {
	t.Parallel()
	type container struct {
		Name     string `json:"name"`
		Image    string `json:"image"`
		Stdin    bool   `json:"stdin"`
		Security struct {
			User     int   `json:"runAsUser,omitzero"`
			Escalate *bool `json:"allowPrivilegeEscalation"`
		} `json:"securityContext,omitzero"`
	}
	type spec struct {
		Containers  []container `json:"containers"`
		Grace       int         `json:"terminationGracePeriodSeconds"`
		HostPID     bool        `json:"hostPID,omitzero"`
		ShareSpace  bool        `json:"shareProcessNamespace"`
		Automount   bool        `json:"automountServiceAccountToken"`
		HostUsers   bool        // for reading only
		ServiceName string      `json:"subdomain,omitzero"`
	}
	got := must(editPodSpec(t, oneContainer+`,"hostPID":true,"automountServiceAccountToken":true,"subdomain":"a"`, func(s *spec) {
		added := container{Name: "b", Image: "b"}
		added.Security.Escalate = new(bool)
		*s = spec{Containers: append(s.Containers, added)}
	}))(t)
	for key, want := range map[string]string{
		"terminationGracePeriodSeconds": "0", "automountServiceAccountToken": "false",
		"hostPID": "null", "shareProcessNamespace": "null", "hostUsers": "null", "subdomain": "null",
	} {
		equal(t, key+" "+field(t, got, key), key+" "+want)
	}
	contains(t, field(t, got, "containers"), `"securityContext":{"allowPrivilegeEscalation":false}`)
}

func TestAZeroThatAnOmitTagHidesIsNotLost(t *testing.T) {
	t.Parallel()
	type spec struct {
		Tolerations []struct {
			Key     string `json:"key"`
			Effect  string `json:"effect"`
			Seconds int    `json:"tolerationSeconds,omitzero"`
		} `json:"tolerations"`
	}
	rename := func(s *spec) { s.Tolerations[0].Key = "b" }
	fails(t, errOf(editPodSpec(t, oneContainer+`,"tolerations":[{"key":"a","effect":"NoExecute","tolerationSeconds":0}]`, rename)), kube.ErrLossy)
	got := must(editPodSpec(t, oneContainer+`,"tolerations":[{"key":"a","effect":"NoExecute"}]`, rename))(t)
	equal(t, field(t, got, "tolerations"), `[{"effect":"NoExecute","key":"b"}]`)

	// Nothing tells an owner's false from nil.
	maps, ctx := configMaps(kubetest.Client(t)), t.Context()
	must(kube.As[kube.Object](maps).Create(ctx, object(t, `{"metadata":{"name":"a","ownerReferences":[
		{"apiVersion":"v1","kind":"Pod","name":"a","uid":"1","controller":false}]}}`)))(t)
	must(maps.Update(ctx, "a", func(m *configMap) error { m.Metadata.OwnerReferences[0].UID = "2"; return nil }))(t)
}

func TestClearingAFieldOfACustomResource(t *testing.T) {
	t.Parallel()
	type rule struct {
		Message string `json:"message"`
		Allow   bool   `json:"allow,omitzero"` // true by default
	}
	type policy struct {
		Spec struct {
			Rules []rule `json:"rules"`
			Count int    `json:"count,omitzero"`
		} `json:"spec"`
	}
	config, ctx := kubetest.Config(t), t.Context()
	sent := spy(config)
	c := kubetest.Connect(t, config)
	r, calls := kube.As[policy](rulePolicies(t, c, "v1")), 0
	assign := func(p *policy) error { calls++; p.Spec.Rules = []rule{{Message: "m"}}; return nil }
	for range 2 {
		equal(t, must(r.Update(ctx, "a", assign, kube.OrCreate()))(t).Spec.Rules, []rule{{"m", true}})
	}
	for _, option := range []kube.Option{{}, kube.ByPut(), kube.Lenient()} {
		refusedByUs(t, errOf(r.Update(ctx, "a", assign, option)), kube.ErrInvalid, "/spec/rules/0/allow", "pointer")
	}
	equal(t, calls, 5)
	equal(t, must(r.Get(ctx, "a"))(t).Spec.Rules, []rule{{"m", true}})

	// Without a default, a dry run finds nothing, and the zero is written.
	whole := kube.For[kube.Object](c, widgets(t, c))
	must(whole.WithName("a").Create(ctx, object(t, `{"spec":{"count":2}}`)))(t)
	before := len(sent.all())
	must(kube.As[policy](whole).Update(ctx, "a", func(p *policy) error { p.Spec.Count = 0; return nil }))(t)
	equal(t, len(sent.all())-before, 3)
	equal(t, field(t, must(whole.Get(ctx, "a"))(t), "spec"), `{"count":0}`)
}

func TestUpdateReportsADroppedZero(t *testing.T) {
	const stored = `{"metadata":{"name":"a","resourceVersion":"1"},"spec":{}}`
	pods := kube.For[kube.Object](faulty(t, func(*http.Request) (*http.Response, error) { return respond(200, stored) }), kube.Pods)
	got, err := pods.Update(t.Context(), "a", setting(t, `{"spec":{"hostUsers":false}}`))
	fails(t, err, kube.ErrPartlyStored, "/spec/hostUsers", "Lenient()")
	fails(t, err, kube.ErrInvalid)
	equal(t, got.Meta().Name, "a")
	must(pods.Update(t.Context(), "a", setting(t, `{"spec":{"hostPID":false}}`)))(t) // this is no pointer, so it is never stored
}

func TestZerosAreCheckedThroughASubresource(t *testing.T) {
	t.Parallel()
	type container struct {
		Name     string `json:"name"`
		Image    string `json:"image"`
		Security struct {
			Capabilities struct{ Add []string } `json:"capabilities"`
			ReadOnly     bool                   `json:"readOnlyRootFilesystem,omitzero"`
		} `json:"securityContext"`
	}
	type pod struct {
		Spec struct {
			Debuggers []container `json:"ephemeralContainers"`
		} `json:"spec"`
	}
	r, ctx := kube.For[pod](kubetest.Client(t), kube.Pods), t.Context()
	must(kube.As[kube.Object](r).Create(ctx, object(t, podJSON)))(t)
	_, err := r.Subresource("ephemeralcontainers").Update(ctx, "web", func(p *pod) error {
		p.Spec.Debuggers = []container{{Name: "debug", Image: "a"}}
		p.Spec.Debuggers[0].Security.ReadOnly = true
		return nil
	})
	refusedByUs(t, err, kube.ErrInvalid, "/spec/ephemeralContainers/0/securityContext/capabilities", "pointer")
}
