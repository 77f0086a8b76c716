package kube_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/kube/kube"
)

// A change of a Secret wakes the ConfigMaps that name it. Each kind has one watch.
func ExampleCache_Reconcile() {
	type ConfigMap struct {
		Metadata kube.ObjectMeta
		Data     map[string]string
	}
	type Secret struct{ Metadata kube.ObjectMeta }
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	ctx, stop := context.WithTimeout(context.Background(), time.Second) // a service would wait for a signal
	defer stop()
	maps := kube.NewCache(kube.For[ConfigMap](c, kube.ConfigMaps), nil)
	secrets := kube.NewCache(kube.For[Secret](c, kube.Secrets), nil)
	go func() { _ = maps.Run(ctx) }() // Reconcile returns the error of either
	go func() { _ = secrets.Run(ctx) }()

	bySecret := maps.Index(func(m ConfigMap) []string { return []string{m.Data["secret"]} })
	users := secrets.Trigger(func(s Secret) []kube.Key { return bySecret.Keys(s.Metadata.Name) })
	err = maps.Reconcile(ctx, func(_ context.Context, key kube.Key, m *ConfigMap) error {
		if m != nil {
			_, found := secrets.Get(kube.Key{Namespace: key.Namespace, Name: m.Data["secret"]})
			fmt.Println(key, "has its Secret:", found)
		}
		return nil
	}, &kube.ReconcileOptions{Triggers: []kube.Trigger{users}})
	if ctx.Err() == nil {
		log.Print(err)
	}
}

func ExampleSetCondition() {
	var conditions []kube.Condition
	ready := kube.Condition{Type: "Ready", Status: "True", Reason: "Deployed"}
	fmt.Println(kube.SetCondition(&conditions, ready))
	fmt.Println(kube.SetCondition(&conditions, ready))
	found, _ := kube.FindCondition(conditions, "Ready")
	fmt.Println(found.Status)
	// Output:
	// true
	// false
	// True
}
