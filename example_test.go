package kube_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/kube/kube"
)

// The examples without an Output need a cluster. TestExamples runs them on one.

func Example() {
	type Pod struct {
		Metadata kube.ObjectMeta `json:"metadata"`
		Status   struct {
			PodIP string `json:"podIP"`
		} `json:"status"`
	}
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	for pod, err := range kube.For[Pod](c, kube.Pods).WithLabel("app", "web").All(context.Background()) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(pod.Metadata.Name, pod.Status.PodIP)
	}
}

func ExampleResource_Apply() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	settings := kube.For[kube.Object](c, kube.ConfigMaps).WithName("settings")
	_, err = settings.Apply(context.Background(), "my-service", kube.Object{"data": kube.Object{"mode": "fast"}})
	var refusal *kube.StatusError
	if errors.Is(err, kube.ErrConflict) && errors.As(err, &refusal) {
		fmt.Println("another manager owns", refusal.Causes)
	} else if err != nil {
		log.Fatal(err)
	}
}

func ExampleResource_Update() {
	type Deployment struct {
		Spec struct {
			Template struct {
				Spec struct {
					Containers []struct {
						Name  string `json:"name"`
						Image string `json:"image"`
					} `json:"containers"`
				} `json:"spec"`
			} `json:"template"`
		} `json:"spec"`
	}
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	// The container keeps its ports, its probes and all else that is not declared.
	_, err = kube.For[Deployment](c, kube.Deployments).Update(context.Background(), "web", func(d *Deployment) error {
		d.Spec.Template.Spec.Containers[0].Image = "web:2"
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleResource_Watch() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	for event, err := range kube.For[struct{}](c, kube.ConfigMaps).Watch(context.Background(), &kube.WatchOptions{SendSynced: true}) {
		if err != nil {
			log.Fatal(err) // the watch has already retried whatever is worth retrying
		}
		if event.Type == kube.Synced {
			break
		}
		fmt.Println(event.Type, event.Key)
	}
}

func ExampleCache() {
	type ConfigMap struct{ Data map[string]string }
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	cache := kube.NewCache(kube.For[ConfigMap](c, kube.ConfigMaps), nil)
	go func() { _ = cache.Run(ctx) }() // WaitSynced and Err tell how it ended
	if err := cache.WaitSynced(ctx); err != nil {
		log.Fatal(err)
	}
	settings, _ := cache.Get(kube.Key{Namespace: c.Namespace(), Name: "settings"})
	fmt.Println(settings.Data["mode"])
}

func ExampleClient_Lead() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err = c.Lead(ctx, kube.LeaseOptions{Name: "my-operator"}, func(ctx context.Context) error {
		return kube.For[kube.Object](c, kube.ConfigMaps).Reconcile(ctx, func(_ context.Context, key kube.Key, obj *kube.Object) error {
			if obj == nil {
				return nil // it is gone
			}
			fmt.Println("checked", key)
			stop() // a service would go on until a signal
			return kube.RequeueAfter(time.Hour)
		}, nil)
	})
	if ctx.Err() == nil {
		log.Fatal(err)
	}
}

func ExampleParseKubeconfig() {
	config, err := kube.ParseKubeconfig("", []byte(`
current-context: shop
contexts:
- {name: shop, context: {cluster: main, user: me, namespace: shop}}
clusters:
- {name: main, cluster: {server: "https://k8s.example.com"}}
users:
- {name: me, user: {token: not-for-logs}}
`))
	fmt.Println(config, err)
	// Output: kube.Config[server=https://k8s.example.com namespace=shop credentials=token] <nil>
}

func ExampleParsePath() {
	ref, err := kube.ParsePath("/apis/apps/v1/namespaces/shop/deployments/web/scale")
	fmt.Println(ref.Kind, ref.Namespace, ref.Name, ref.Subresource, err)
	// Output: apps/v1 Deployment shop web scale <nil>
}

func ExampleJSONPointer() {
	fmt.Println(kube.JSONPointer("metadata", "labels", "app.kubernetes.io/name"))
	// Output: /metadata/labels/app.kubernetes.io~1name
}
