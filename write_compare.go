package kube

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file compares what a write sent with the server's response, to find what the server dropped.

// ErrPartlyStored comes with the stored object when the server has dropped part of a write,
// and stored the other parts. It is [ErrInvalid] too. [Lenient] turns it off.
var ErrPartlyStored error = partlyStored{}

type partlyStored struct{}

func (partlyStored) Error() string        { return "kube: partly stored" }
func (partlyStored) Is(target error) bool { return errors.Is(target, ErrInvalid) }

// A comparer looks in a response for what a write changed. Its methods take three trees: old is
// what was stored before, sent is what the write sent, and got is what came back. Only Update
// knows old. They return the path of the first change that was dropped, or "".
//
// A value that the endpoint takes need only be present, since webhooks and defaults rewrite
// values. Any other value must come back as it was sent.
type comparer struct {
	scope
	zeroMatters  func(path string) bool // whether a zero differs from no value; nil outside Update
	listsMerge   bool                   // the write adds to lists, rather than replacing them
	ignored      []string               // paths that the caller did not mean to change
	inlineStatus bool                   // the kind has no status subresource
}

func (c comparer) inUpdate() bool { return c.zeroMatters != nil }

// checkResponse returns ErrPartlyStored if the response lacks a change.
func (c comparer) checkResponse(ctx context.Context, req *request, old, sent, got partial) error {
	// The server clears this when a Service stops being a load balancer. See
	// pkg/registry/core/service/strategy.go in Kubernetes (all versions).
	if !c.inUpdate() && c.kind.is(Services) && got.get("spec", "type") != "LoadBalancer" {
		c.ignored = append(c.ignored, "/status/loadBalancer")
	}
	path := c.droppedMember("", old, sent, got)
	if c.subresource == "" && firstKey(path) == "status" {
		if misdirected, err := c.isMisdirected(ctx, "status"); err == nil && !misdirected {
			c.inlineStatus = true
			path = c.droppedMember("", old, sent, got)
		}
	}
	if path == "" {
		return nil
	}
	return req.refusal(ErrPartlyStored, "the server dropped the change to %s, and stored the other changes; %s", path, c.remedy(path))
}

// serverMetadata is the metadata that the server sets, whatever a write sends.
var serverMetadata = [...]string{
	"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "namespace", "managedFields",
}

func isServerMetadata(path string) bool {
	key, inMetadata := strings.CutPrefix(path, "/metadata/")
	return inMetadata && slices.Contains(serverMetadata[:], key)
}

// skips reports whether a value is not expected back. The server moves stringData into data, and adds to
// storedVersions: see pkg/registry/customresourcedefinition/strategy.go in k8s.io/apiextensions-apiserver (all versions).
func (c comparer) skips(path string) bool {
	return isServerMetadata(path) || slices.Contains(c.ignored, path) ||
		path == "/stringData" && c.kind.is(Secrets) || path == "/status/storedVersions" && c.kind.is(CustomResourceDefinitions)
}

func (c comparer) takes(path string) bool { return c.inlineStatus || c.scope.takes(path) }

func (c comparer) dropped(path string, old, sent, got any) string {
	if c.skips(path) {
		return ""
	}
	if c.takes(path) && got == nil && sent != nil && c.inUpdate() && c.zeroMatters(path) {
		return path
	}
	switch sent := parsed(sent).(type) {
	case map[string]any:
		return c.droppedMember(path, membersOf(old), sent, membersOf(got))
	case []any:
		return c.droppedElement(path, elementsOf(old), sent, elementsOf(got))
	}
	switch {
	case c.takes(path) && (got != nil || isZero(sent)):
	case sameValue(sent, got):
	case !c.takes(path) && c.inUpdate() && !sameValue(old, got): // the server took the change, and rewrote it
	default:
		return path
	}
	return ""
}

func (c comparer) droppedMember(path string, old, sent, got map[string]any) string {
	for _, key := range changedKeys(old, sent) {
		if strings.HasPrefix(key, "$") { // a directive of a strategic patch
			continue
		}
		if found := c.dropped(path+JSONPointer(key), old[key], sent[key], got[key]); found != "" {
			return found
		}
	}
	return ""
}

// droppedElement allows for a server that sorts a list, adds to it or removes duplicates.
func (c comparer) droppedElement(path string, old, sent, got []any) string {
	// In Update, a list that the endpoint may not take counts only if the old one came back.
	exact := !c.takes(path) && (!c.inUpdate() || slices.EqualFunc(old, got, equalTrees))
	if exact && !c.listsMerge && len(got) > len(sent) {
		return path
	}
	olds, gots := newElementIndex(old), newElementIndex(got)
	for i, element := range sent {
		key := elementKey(element)
		was, existed := olds.take(key)
		now, found := gots.take(key)
		if existed && equalTrees(was, element) || membersOf(element)["$patch"] != nil {
			continue
		}
		at := path + "/" + strconv.Itoa(i)
		switch {
		case found:
		case exact && len(got) == len(sent): // the server may have respelt the element, or kept the old one
			now = got[i]
			if c.inUpdate() {
				was = old[i]
			}
		case exact || len(got) < len(sent):
			return at
		default: // a webhook may have rewritten the element
			continue
		}
		if dropped := c.dropped(at, was, element, now); dropped != "" {
			return dropped
		}
	}
	return ""
}

// usualKeys are the fields by which Kubernetes tells list elements apart, the most telling first.
var usualKeys = [...]string{"uid", "name", "type", "key", "id", "ip", "mountPath", "devicePath", "containerPort", "port", "topologyKey"}

// elementKey returns an element's first usual key with its value, or else the whole element as JSON.
func elementKey(element any) string {
	members := membersOf(element)
	for _, key := range usualKeys {
		if !isZero(members[key]) {
			return key + jsonText(members[key])
		}
	}
	return jsonText(withoutEmpties(element))
}

// An elementIndex has the elements of a list by their elementKey, in order.
type elementIndex map[string][]any

func newElementIndex(elements []any) elementIndex {
	index := elementIndex{}
	for _, element := range elements {
		key := elementKey(element)
		index[key] = append(index[key], element)
	}
	return index
}

// take returns the next element that has a key. The last one stays, for a duplicate.
func (index elementIndex) take(key string) (element any, found bool) {
	elements := index[key]
	if len(elements) == 0 {
		return nil, false
	}
	if len(elements) > 1 {
		index[key] = elements[1:]
	}
	return elements[0], true
}

// sameValue reports whether two values are equal, or differ only in how they spell a zero,
// a number, a quantity, a duration or a time.
func sameValue(a, b any) bool {
	if equalTrees(a, b) || isZero(a) && isZero(b) {
		return true
	}
	x, y := strings.Trim(jsonText(a), `"`), strings.Trim(jsonText(b), `"`)
	return sameAs(parseQuantity, x, y) || sameAs(time.ParseDuration, x, y) || sameAs(parseSeconds, x, y)
}

func sameAs[V comparable](parse func(string) (V, error), a, b string) bool {
	x, errA := parse(a)
	y, errB := parse(b)
	return errA == nil && errB == nil && x == y
}

// parseSeconds parses a time, and drops the fraction as the server does.
func parseSeconds(text string) (int64, error) {
	t, err := time.Parse(time.RFC3339, text)
	return t.Unix(), err
}

// parseQuantity parses a number that may have a suffix such as "m" or "Gi".
func parseQuantity(text string) (float64, error) {
	number, binary := strings.CutSuffix(text, "i")
	digits := strings.TrimRight(number, "numkKMGTPE")
	suffix := number[len(digits):]
	if len(suffix) != 1 {
		return strconv.ParseFloat(text, 64)
	}
	power := strings.Index("num kMGTPE", strings.ReplaceAll(suffix, "K", "k")) - len("num")
	if binary {
		value, err := strconv.ParseFloat(digits, 64)
		return math.Ldexp(value, 10*power), err
	}
	return strconv.ParseFloat(digits+"e"+strconv.Itoa(3*power), 64)
}
