package kube_test

import (
	"context"
	"log"

	"github.com/kube/kube"
)

func ExampleOrCreate() {
	type Secret struct {
		Data map[string][]byte `json:"data"`
	}
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	// Any number of replicas can store their keys at once, whether or not the Secret exists.
	_, err = kube.For[Secret](c, kube.Secrets).Update(context.Background(), "state", func(s *Secret) error {
		if s.Data == nil {
			s.Data = map[string][]byte{}
		}
		s.Data["replica-1"] = []byte("ready")
		return nil
	}, kube.OrCreate())
	if err != nil {
		log.Fatal(err)
	}
}
