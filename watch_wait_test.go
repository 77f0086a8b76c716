package kube_test

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestWait(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	r := kube.For[sized](c, widgets(t, c))
	check(t, r.WaitGone(ctx, "a"))
	setSize(t, r, "a", "1")
	got, err := r.Wait(ctx, "a", func(w sized) bool {
		if w.Spec.Size == 1 {
			setSize(t, r, "other", "2")
			setSize(t, r, "a", "3")
		}
		return w.Spec.Size > 1
	})
	check(t, err)
	equal(t, got.Spec.Size, 3)
	fails(t, errOf(r.Wait(ctx, "a", func(sized) bool { return r.Delete(ctx, "a") != nil })), kube.ErrNotFound, "went away")
	setSize(t, r, "bad", `"big"`)
	fails(t, errOf(r.Wait(ctx, "bad", func(sized) bool { return true })), nil, "does not fit")

	check(t, r.AddFinalizer(ctx, "other", "a.io/b"))
	check(t, r.Delete(ctx, "other"))
	soon, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	fails(t, r.WaitGone(soon, "other"), context.DeadlineExceeded)
	fails(t, errOf(r.Wait(soon, "missing", func(sized) bool { return true })), context.DeadlineExceeded)
	testkit.Go(t, func(ctx context.Context) error { return r.RemoveFinalizer(ctx, "other", "a.io/b") })
	check(t, r.WaitGone(ctx, "other"))
	fails(t, errOf(r.Get(ctx, "other")), kube.ErrNotFound)
}

func TestWaitNamesAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := configMaps(faulty(t, func(*http.Request) (*http.Response, error) { return answer(503, "down") })).WaitGone(ctx, "a")
		fails(t, err, context.DeadlineExceeded, "503")
	})
}

func TestWaitSaysWhetherTheObjectExisted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		maps := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			if isWatch(req) {
				return hanging(req.Context(), eventLine("ADDED", "another", "3"))
			}
			return answer(200, pageJSON("2", "", itemJSON("here", "1"))) // whatever the selector
		}))
		for name, want := range map[string]string{"here": "the object exists, but", "absent": "the object does not exist"} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			_, err := maps.Wait(ctx, name, func(m configMap) bool { return m.Metadata.Name != name })
			fails(t, err, context.DeadlineExceeded, strconv.Quote(name), want)
			cancel()
		}
	})
}
