// This program needs only the core. It runs inside a pod.
package main

import (
	"context"
	"fmt"
	"log"

	"service/internal/kube"
)

type configMap struct {
	Data map[string]string `json:"data"`
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	config, err := kube.InClusterConfig()
	if err != nil {
		return err
	}
	c, err := kube.NewClient(config)
	if err != nil {
		return err
	}
	defer c.Close()
	maps := kube.For[configMap](c, kube.ConfigMaps).WithName("settings")
	if _, err := maps.Apply(ctx, "service", configMap{map[string]string{"n": "1"}}); err != nil {
		return err
	}
	listed, err := maps.List(ctx)
	if err != nil {
		return err
	}
	fmt.Println("listed", listed)
	if err := maps.Delete(ctx, "settings"); err != nil {
		return err
	}

	plugin := &kube.ExecPlugin{APIVersion: "client.authentication.k8s.io/v1", Command: "get-token", InteractiveMode: "Never"}
	_, err = kube.NewClient(&kube.Config{Server: config.Server, Exec: plugin})
	fmt.Println(err)
	return nil
}
