package kube

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

// Event is a note about an object, for people to read.
type Event struct {
	Reason  string // one word, such as "Scaled"
	Message string
	Warning bool   // otherwise its type is Normal
	Source  string // the reporting component; by default the client's User-Agent up to a slash
	// With Merge, a repeat raises the count of the earlier Event. A repeat is about the same object,
	// comes from the same host, and has the same fields. Merge needs the permission to patch Events.
	Merge bool
}

// RecordEvent writes an Event that kubectl describe shows with the object, whose
// metadata must have its Name and UID. It needs the permission to create [CoreEvents]
// in the object's namespace or, for a cluster-scoped object, in "default". Without
// Merge each call writes a new Event, so record changes rather than every run.
func (c *Client) RecordEvent(ctx context.Context, kind Kind, about ObjectMeta, event Event) error {
	events := For[Object](c, CoreEvents).InNamespace(cmp.Or(about.Namespace, "default"))
	ref, err := NewOwnerReference(kind, about)
	switch {
	case err != nil:
		return err
	case kind.Namespaced == (about.Namespace == ""):
		return errors.New("kube: RecordEvent needs the namespace of a namespaced object, and none for any other")
	case event.Reason == "":
		return errors.New("kube: an Event needs a Reason")
	}
	event.Message = strings.ToValidUTF8(event.Message, "\ufffd") // it often quotes a program's output
	typ, now := "Normal", time.Now().UTC().Format(time.RFC3339)
	if event.Warning {
		typ = "Warning"
	}
	agent, _, _ := strings.Cut(c.header.Get("User-Agent"), "/")
	component := cmp.Or(event.Source, agent)
	host, _ := os.Hostname() // in a pod it is the pod's name; an Event is valid without it
	body := Object{
		"involvedObject": Object{
			"apiVersion": ref.APIVersion, "kind": ref.Kind, "namespace": about.Namespace, "name": ref.Name, "uid": ref.UID,
		},
		"type": typ, "reason": event.Reason, "message": event.Message,
		"source": Object{"component": component}, "reportingComponent": component, "reportingInstance": host,
		"firstTimestamp": now, "lastTimestamp": now, "count": 1,
	}
	if event.Merge {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{ref.UID, ref.Name, typ, event.Reason, event.Message, component, host}))
		return mergeEvent(ctx, events.WithName(fmt.Sprintf("%s%x", eventPrefix(about.Name), sum[:10])), body)
	}
	body["metadata"] = ObjectMeta{GenerateName: eventPrefix(about.Name)}
	_, err = events.Create(ctx, body)
	return err
}

// eventPrefix returns the start of an Event's name. That must be a DNS name, while
// the name of a ClusterRole, for one, may hold nearly anything.
func eventPrefix(objectName string) string {
	words := strings.FieldsFunc(strings.ToLower(objectName), func(r rune) bool { return !strings.ContainsRune(alphanumeric, r) })
	prefix := cmp.Or(strings.Join(words, "-"), "event")
	return prefix[:min(len(prefix), 40)] + "-"
}

// mergeEvent raises the count of the Event that events names, or creates that Event.
// It tries again when another caller has got there first.
func mergeEvent(ctx context.Context, events Resource[Object], body Object) error {
	ctx, clock := events.client.timeouts.update.start(ctx)
	defer clock.stop()
	for attempt := 1; ; attempt++ {
		// An empty patch reads the Event without the permission to get it.
		stored, err := events.Patch(ctx, events.name, MergePatch(Object{}))
		if err == nil {
			count, _ := stored.GetInt("count")
			_, err = events.Patch(ctx, events.name, MergePatch(Object{
				"metadata": ObjectMeta{ResourceVersion: stored.Meta().ResourceVersion},
				"count":    count + 1, "lastTimestamp": body["lastTimestamp"],
			}))
		}
		if errors.Is(err, ErrNotFound) {
			_, err = events.Create(ctx, body)
		}
		if !errors.Is(err, ErrConflict) && !errors.Is(err, ErrAlreadyExists) {
			return err
		}
		if cause := events.client.sleep(ctx, conflictBackoff(attempt)); cause != nil {
			return fmt.Errorf("%w while waiting to retry: %w", cause, err)
		}
	}
}
