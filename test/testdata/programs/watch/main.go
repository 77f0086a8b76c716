// This program applies, lists and watches from inside a pod.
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
	fmt.Println("listed", len(listed))
	for event, err := range maps.Watch(ctx, nil) {
		if err != nil {
			return err
		}
		if fmt.Println(event.Type, event.Object.Data["n"]); event.Type == kube.Modified {
			break
		}
		if _, err := maps.Apply(ctx, "service", configMap{map[string]string{"n": "2"}}); err != nil {
			return err
		}
	}
	return nil
}
