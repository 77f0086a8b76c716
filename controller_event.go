package kube

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"
)

// Event is a note about an object, for people to read.
type Event struct {
	Reason  string // one word, such as "Scaled"
	Message string
	Warning bool   // otherwise its type is Normal
	Source  string // the reporting component; by default the client's User-Agent up to a slash
}

// RecordEvent writes an Event that kubectl describe shows with the object, whose
// metadata must have its Name and UID. It needs the right to create [CoreEvents] in
// the object's namespace or, for a cluster-scoped object, in "default". Each call
// writes a new Event, so record changes rather than every run.
func (c *Client) RecordEvent(ctx context.Context, kind Kind, about ObjectMeta, event Event) error {
	ref, err := NewOwnerReference(kind, about)
	switch {
	case err != nil:
		return err
	case kind.Namespaced == (about.Namespace == ""):
		return errors.New("kube: RecordEvent needs the namespace of a namespaced object, and none for any other")
	case event.Reason == "":
		return errors.New("kube: an Event needs a Reason")
	}
	typ, now := "Normal", time.Now().UTC().Format(time.RFC3339)
	if event.Warning {
		typ = "Warning"
	}
	agent, _, _ := strings.Cut(c.header.Get("User-Agent"), "/")
	_, err = For[Object](c, CoreEvents).Create(ctx, Object{
		"metadata": ObjectMeta{GenerateName: about.Name + "-", Namespace: cmp.Or(about.Namespace, "default")},
		"involvedObject": Object{
			"apiVersion": ref.APIVersion, "kind": ref.Kind, "namespace": about.Namespace, "name": ref.Name, "uid": ref.UID,
		},
		"type": typ, "reason": event.Reason, "message": event.Message,
		"source":         Object{"component": cmp.Or(event.Source, agent)},
		"firstTimestamp": now, "lastTimestamp": now, "count": 1,
	})
	return err
}
