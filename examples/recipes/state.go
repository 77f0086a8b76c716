package recipes

import (
	"context"
	"errors"

	"github.com/kube/kube"
)

type secret struct {
	Data map[string][]byte `json:"data"`
}

// Load returns the value of key, or nil if there is none.
func Load(ctx context.Context, c *kube.Client, key string) ([]byte, error) {
	s, err := kube.For[secret](c, kube.Secrets).Get(ctx, "state")
	if errors.Is(err, kube.ErrNotFound) && !errors.Is(err, kube.ErrNotServed) {
		return nil, nil
	}
	return s.Data[key], err
}

// Store sets key, and keeps what other writers store meanwhile.
func Store(ctx context.Context, c *kube.Client, key string, value []byte) error {
	_, err := kube.For[secret](c, kube.Secrets).Update(ctx, "state", func(s *secret) error {
		if s.Data == nil {
			s.Data = map[string][]byte{}
		}
		s.Data[key] = append([]byte{}, value...) // nil would be null
		return nil
	}, kube.OrCreate())
	return err
}
