package kube_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kube/kube"
)

func ExampleParseManifest() {
	objects, err := kube.ParseManifest([]byte(`
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: ConfigMapList
items:
- metadata: {name: settings, namespace: shop}
`))
	if err != nil {
		log.Fatal(err)
	}
	for _, obj := range objects {
		fmt.Println(obj.GetString("kind"), obj.Meta().Name)
	}
	// Output:
	// Namespace shop
	// ConfigMap settings
}

func ExampleClient_ApplyManifest() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	objects, err := kube.ParseManifest([]byte(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {mode: fast}}`))
	if err != nil {
		log.Fatal(err)
	}
	applied, err := c.ApplyManifest(context.Background(), "my-installer", objects)
	for _, obj := range applied {
		if obj != nil { // after a failure, some were not applied
			fmt.Println("applied", obj.Meta().Name)
		}
	}
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleClient_Lookup() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	kind, err := c.Lookup(context.Background(), "deploy")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(kind)
}
