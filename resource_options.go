package kube

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"
)

// Option changes one write. Giving a verb an option that it cannot honour is an
// error.
type Option struct {
	name  string
	apply func(*options)
}

type options struct {
	force, dryRun              bool
	strict, mustExist          bool
	keepZeros, orCreate, byPut bool // of Update
	uid                        *string
	policy                     PropagationPolicy
	hasPolicy                  bool
	grace                      *time.Duration

	// checkWrite runs before a write. As a function value it is in only those binaries that call Strict.
	checkWrite func(scope, context.Context, *request) error
}

// DryRun has the server check and answer a write without storing it. Every write
// takes it.
func DryRun() Option { return Option{"DryRun", func(o *options) { o.dryRun = true }} }

// Force has Apply take over fields that other managers own.
func Force() Option { return Option{"Force", func(o *options) { o.force = true }} }

// MustExist makes Delete or Evict of a missing object fail with [ErrNotFound]. Of
// several callers that delete an object at once, exactly one succeeds, unless the
// deletion takes two steps, which the server lets anyone repeat. That is so for pods, for
// objects with finalizers, and with the policies Foreground and Orphan.
func MustExist() Option { return Option{"MustExist", func(o *options) { o.mustExist = true }} }

// IfUID makes Delete, Evict or Update fail with [ErrConflict] if the name now
// belongs to an object with another UID.
func IfUID(uid string) Option { return Option{"IfUID", func(o *options) { o.uid = &uid }} }

// PropagationPolicy says what a deletion does to the objects that the deleted one owns.
type PropagationPolicy string

// The propagation policies.
const (
	Background PropagationPolicy = "Background" // they are deleted afterwards; the default, unless a finalizer says otherwise
	Foreground PropagationPolicy = "Foreground" // the owner stays until they are gone
	Orphan     PropagationPolicy = "Orphan"     // they stay
)

// Propagation sets the policy of Delete, DeleteAll or Evict.
func Propagation(policy PropagationPolicy) Option {
	return Option{"Propagation", func(o *options) { o.policy, o.hasPolicy = policy, true }}
}

// GracePeriod sets how long Delete, DeleteAll or Evict gives a pod to stop. It is
// rounded up to seconds; zero means at once.
func GracePeriod(d time.Duration) Option {
	return Option{"GracePeriod", func(o *options) { o.grace = &d }}
}

// gatherOptions reads the options of a verb that takes DryRun and those named.
func gatherOptions(verb string, given []Option, takes ...string) (o options, err error) {
	for _, option := range given {
		switch {
		case option.apply == nil: // the zero Option
		case option.name != "DryRun" && !slices.Contains(takes, option.name):
			return o, fmt.Errorf("%s cannot honour the option %s", verb, option.name)
		default:
			option.apply(&o)
		}
	}
	switch {
	case o.uid != nil && *o.uid == "":
		return o, errors.New("the UID of IfUID is empty")
	case o.grace != nil && *o.grace < 0:
		return o, errors.New("the GracePeriod is negative")
	case o.hasPolicy && o.policy != Background && o.policy != Foreground && o.policy != Orphan:
		return o, fmt.Errorf("unknown propagation policy %q", o.policy)
	}
	return o, nil
}

// options is gatherOptions with the kind in its error.
func (s scope) options(verb string, given []Option, takes ...string) (options, error) {
	o, err := gatherOptions(verb, given, takes...)
	if err != nil {
		return o, s.errorf("%v", err)
	}
	return o, nil
}

func (o options) query() url.Values {
	query := url.Values{}
	if o.dryRun {
		query.Set("dryRun", "All")
	}
	if o.strict {
		query.Set("fieldValidation", "Strict")
	}
	if o.force {
		query.Set("force", "true")
	}
	return query
}

// deletion returns DeleteOptions for a body. Once there is a body the server
// ignores options in the query, dryRun included.
func (o options) deletion() Object {
	body := Object{}
	if o.policy != "" {
		body["propagationPolicy"] = o.policy
	}
	if o.dryRun {
		body["dryRun"] = []string{"All"}
	}
	if o.uid != nil {
		body["preconditions"] = Object{"uid": *o.uid}
	}
	if o.grace != nil {
		body["gracePeriodSeconds"] = wholeSeconds(*o.grace)
	}
	return body
}

// orZero makes nil options mean the defaults.
func orZero[O any](opts *O) (o O) {
	if opts != nil {
		o = *opts
	}
	return o
}
