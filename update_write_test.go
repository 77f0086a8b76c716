package kube_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestByPutNeedsNoPermissionToPatch(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	admin := kubetest.Connect(t, config)
	must(kube.For[kube.Object](admin, kube.ConfigMaps).Create(ctx, object(t, `{"metadata":{"name":"a"},"binaryData":{"b":"AA=="}}`)))(t)
	config.Token = testkit.Account(t, admin, "writer")
	kubetest.Grant(t, admin, "writer", admin.Namespace(), kubetest.Allow(kube.ConfigMaps, "get", "update"))
	maps := configMaps(kubetest.Connect(t, config))

	fails(t, errOf(maps.Update(ctx, "a", putKey("k"))), kube.ErrForbidden, "patch")
	must(maps.Update(ctx, "a", putKey("k"), kube.ByPut()))(t)
	must(maps.Update(ctx, "a", putKey("dry"), kube.ByPut(), kube.DryRun()))(t)
	check(t, maps.AddFinalizer(ctx, "a", "a.io/one", kube.ByPut()))
	got := must(kube.As[kube.Object](maps).Get(ctx, "a"))(t)
	equal(t, field(t, got, "data"), `{"k":"v"}`)
	equal(t, field(t, got, "binaryData"), `{"b":"AA=="}`)
	equal(t, got.Meta().Finalizers, []string{"a.io/one"})
}

func TestByPutIsGuardedWhateverTheFunctionClears(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	maps := configMaps(c)
	must(maps.Create(ctx, newMap("a")))(t)
	rival := sync.OnceValue(func() error { return errOf(maps.Update(ctx, "a", putKey("theirs"))) })
	got := must(maps.Update(ctx, "a", func(m *configMap) error {
		m.Metadata = kube.ObjectMeta{}
		return errors.Join(rival(), putKey("mine")(m))
	}, kube.ByPut()))(t)
	equal(t, got.Data, map[string]string{"theirs": "v", "mine": "v"})

	// A PUT can create a Lease, but Update must not bring a deleted one back.
	leases := kube.For[kube.Object](c, kube.Leases)
	must(leases.WithName("a").Create(ctx, kube.Object{}))(t)
	_, err := leases.Update(ctx, "a", func(o *kube.Object) error {
		*o = kube.Object{"spec": kube.Object{"holderIdentity": "me"}}
		return leases.Delete(ctx, "a")
	}, kube.ByPut())
	fails(t, err, kube.ErrNotFound)
	fails(t, errOf(leases.Get(ctx, "a")), kube.ErrNotFound)
}

func TestUpdateWritesNoOtherObject(t *testing.T) {
	t.Parallel()
	maps, ctx := configMaps(kubetest.Client(t)), t.Context()
	must(maps.Create(ctx, newMap("a")))(t)
	for _, name := range []string{"a", "missing"} {
		update := func(meta kube.ObjectMeta) error {
			return errOf(maps.Update(ctx, name, func(m *configMap) error { m.Metadata = meta; return nil }, kube.ByPut(), kube.OrCreate()))
		}
		fails(t, update(kube.ObjectMeta{Name: "other"}), nil, `name "other" contradicts`)
		fails(t, update(kube.ObjectMeta{Namespace: "default"}), nil, `namespace "default" contradicts`)
		if name == "a" {
			fails(t, update(kube.ObjectMeta{UID: "other"}), kube.ErrInvalid, "metadata.uid")
		}
	}
	equal(t, names(must(maps.List(ctx))(t)), []string{"a"})
}

// The server's own refusal would be withheld, since the object is a Secret.
func TestUpdateSaysThatTheFunctionChangedTheName(t *testing.T) {
	t.Parallel()
	secrets, ctx := kube.For[kube.Object](kubetest.Client(t), kube.Secrets), t.Context()
	stored := must(secrets.WithName("a").Create(ctx, kube.Object{}))(t)
	for _, replacement := range []string{`{"stringData":{"k":"v"}}`, `{"metadata":{"name":"b"}}`} {
		_, err := secrets.Update(ctx, "a", func(o *kube.Object) error { *o = object(t, replacement); return nil })
		fails(t, err, kube.ErrInvalid, "cleared or changed metadata.name")
	}
	equal(t, must(secrets.Get(ctx, "a"))(t), stored)
}
