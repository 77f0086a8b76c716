package kube_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestSetCondition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now().UTC()
		minute := func(n time.Duration) time.Time { return start.Add(n * time.Minute) }
		conditions := []kube.Condition{{Type: "Other"}}
		for _, step := range []struct {
			what    string
			set     kube.Condition
			changed bool
			since   time.Time
		}{
			{what: "a new condition", set: kube.Condition{Status: "False"}, changed: true, since: minute(0)},
			{what: "the same again", set: kube.Condition{Status: "False"}, changed: false, since: minute(0)},
			{what: "only another time", set: kube.Condition{Status: "False", LastTransitionTime: minute(50)}, changed: false, since: minute(0)},
			{what: "another reason", set: kube.Condition{Status: "False", Reason: "R"}, changed: true, since: minute(0)},
			{what: "another generation", set: kube.Condition{Status: "False", Reason: "R", ObservedGeneration: 2}, changed: true, since: minute(0)},
			{what: "another status with the old time", set: kube.Condition{Status: "True", LastTransitionTime: minute(0)}, changed: true, since: minute(5)},
			{what: "another status with a new time", set: kube.Condition{Status: "False", LastTransitionTime: minute(50)}, changed: true, since: minute(50)},
		} {
			step.set.Type = "Ready"
			changed := kube.SetCondition(&conditions, step.set)
			want := step.set
			want.LastTransitionTime = step.since
			if got, found := kube.FindCondition(conditions, "Ready"); changed != step.changed || !found || got != want {
				t.Errorf("%s: got %+v and changed %t, want %+v and %t", step.what, got, changed, want, step.changed)
			}
			pass(time.Minute + time.Millisecond)
		}
		equal(t, len(conditions), 2)
		if got, found := kube.FindCondition(conditions, "Missing"); found {
			t.Errorf("found %+v, want nothing", got)
		}
		if kube.SetCondition(nil, kube.Condition{Type: "Ready"}) {
			t.Error("it reports a change to a nil list")
		}
	})
}

// A Service's status has standard conditions, which the server validates.
func TestConditionSurvivesTheServer(t *testing.T) {
	t.Parallel()
	type service struct {
		Status struct {
			Conditions []kube.Condition `json:"conditions"`
		} `json:"status"`
	}
	c, ctx := kubetest.Client(t), t.Context()
	must(kube.For[kube.Object](c, kube.Services).WithName("a").Create(ctx, object(t, `{"spec":{"clusterIP":"None"}}`)))(t)
	var want service
	ready := kube.Condition{Type: "Ready", Status: "True", Reason: "Done", Message: "all is well", ObservedGeneration: 3}
	kube.SetCondition(&want.Status.Conditions, ready)
	got := must(kube.For[service](c, kube.Services).Subresource("status").Patch(ctx, "a", kube.MergePatch(want), kube.Strict()))(t)
	equal(t, got, want)
	if kube.SetCondition(&got.Status.Conditions, ready) {
		t.Errorf("setting the stored condition again changed it to %+v", got.Status.Conditions)
	}
}
