package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"
)

// This file has the verbs that send a whole object or delete one, and the options of all
// writes. Patch and Apply are in patch.go.

// Create stores a new object, which has a name or a generateName, and returns it
// as stored. The error is [ErrAlreadyExists] if the name is taken. Create leaves out any
// resourceVersion. If obj has a namespace, Create follows that rather than the client's,
// but it is an error if InNamespace names another. Create takes [DryRun] and [Lenient].
//
// The following holds for every write. The apiVersion, kind and namespace are filled in, as is
// the name from WithName; obj itself is never changed. An unknown field and a string that is not
// UTF-8 are [ErrInvalid], and nothing is written.
//
// Most kinds take their status only through Subresource("status"), and their spec only without it.
// Sending either the wrong way is ErrInvalid too, unless it is its type's zero value. An object
// that you read may be sent back whole. If you changed the part that the server ignores, Update
// refuses to write, and the other verbs store your other changes and return [ErrPartlyStored]. If you
// clear the object's resourceVersion, or pass the object to Create, that part is ignored without an error.
func (r Resource[T]) Create(ctx context.Context, obj T, opts ...Option) (created T, err error) {
	o, err := gatherOptions("Create", opts, "Lenient")
	if err != nil {
		return created, err
	}
	return r.writeObject(ctx, http.MethodPost, &obj, o) // the address lets MarshalJSON methods with pointer receivers run
}

// Replace overwrites a whole object, which is why it takes an [Object]: fields
// that obj lacks are removed. If obj has a resourceVersion and that is stale, the
// error is [ErrConflict]; without one, most built-in kinds are overwritten blindly.
// To change some fields, use [Resource.Update]. Replace takes [DryRun] and [Lenient].
func (r Resource[T]) Replace(ctx context.Context, obj Object, opts ...Option) (replaced T, err error) {
	o, err := gatherOptions("Replace", opts, "Lenient")
	if err != nil {
		return replaced, err
	}
	return r.writeObject(ctx, http.MethodPut, obj, o)
}

// Delete starts the deletion of an object. Finalizers or a grace period may keep the
// object for a while; [Resource.WaitGone] waits for that. A missing object is
// success, unless with [MustExist], but a kind that is not served is [ErrNotServed].
// Delete also takes [DryRun], [IfUID], [IfResourceVersion], [Propagation] and [GracePeriod].
//
// Without [Propagation], an "orphan" or "foregroundDeletion" finalizer on the object
// decides what happens to its dependents. If it has neither, they are deleted in the
// background. Delete first reads a Job or a ReplicationController, to see its finalizers.
// Without the permission to get it, Delete has the dependents deleted in the background.
func (r Resource[T]) Delete(ctx context.Context, name string, opts ...Option) error {
	o, err := gatherOptions("Delete", opts, "IfUID", "IfResourceVersion", "MustExist", "Propagation", "GracePeriod")
	if err := cmp.Or(err, r.checkNoSubresource("Delete")); err != nil {
		return err
	}
	req, err := r.requestFor(http.MethodDelete, name)
	if err != nil {
		return err
	}
	if o.policy == "" && orphansByDefault(r.kind) {
		var found finalized
		err := r.client.call(ctx, &request{method: http.MethodGet, path: req.path, ref: req.ref}, intoJSON(&found))
		if err != nil && !errors.Is(err, ErrForbidden) && !isMissing(err) {
			return err
		}
		o.policy = found.policy()
	}
	return o.deleted(r.sendDelete(ctx, req, o.deletion()))
}

// DeleteAll deletes the selected objects in one namespace. It needs a selector or, for a
// built-in kind, a name; an aggregated server may ignore a name and delete every object.
// It refuses filters that run in the client, such as Where.
// It treats dependents as [Resource.Delete] does, for which it lists Jobs and
// ReplicationControllers first. It takes [DryRun], [Propagation] and [GracePeriod].
func (r Resource[T]) DeleteAll(ctx context.Context, opts ...Option) error {
	o, err := gatherOptions("DeleteAll", opts, "Propagation", "GracePeriod")
	_, namespaceErr := r.oneNamespace("")
	switch err := cmp.Or(namespaceErr, err, r.checkNoSubresource("DeleteAll")); {
	case err != nil:
		return err
	case r.filtersInClient():
		return r.errorf("DeleteAll would ignore filters that run in the client; List, then Delete each")
	case len(r.selectors()) == 0:
		return r.errorf("DeleteAll needs a selector")
	case r.mayIgnoreSelector():
		return r.errorf("DeleteAll cannot select by name or namespace, since a server that ignores that would delete every object; use Delete")
	case o.policy == "" && orphansByDefault(r.kind):
		return deleteByFinalizers(ctx, As[finalized](r), o)
	}
	return r.deleteCollection(ctx, o)
}

// Scale is the size of a Deployment, or of any kind with a scale subresource.
type Scale struct {
	Desired, Current int
	Selector         string // a label selector for its pods
}

// GetScale returns an object's scale.
func (r Resource[T]) GetScale(ctx context.Context, name string) (Scale, error) {
	s, err := As[scaleObject](r).Subresource("scale").Get(ctx, name)
	return Scale{s.Spec.Replicas, s.Status.Replicas, cmp.Or(s.Status.TargetSelector, string(s.Status.Selector))}, err
}

// SetScale sets an object's desired number of replicas. It takes [DryRun] and [Lenient].
func (r Resource[T]) SetScale(ctx context.Context, name string, replicas int, opts ...Option) error {
	o, err := gatherOptions("SetScale", opts, "Lenient")
	if err != nil {
		return err
	}
	_, err = As[struct{}](r).Subresource("scale").patch(ctx, name, MergePatch(Object{"spec": Object{"replicas": replicas}}), o)
	return err
}

// Option changes one write. Each verb lists the options that it takes, and any other is an error.
type Option struct {
	name  string
	apply func(*options)
}

// DryRun has the server check a write and respond without storing it. Every write
// takes it.
func DryRun() Option { return Option{"DryRun", func(o *options) { o.dryRun = true }} }

// Lenient lets the server ignore part of a write without an error, as when the server is older
// than your struct. That covers unknown fields, a status or a spec that is sent the wrong way,
// and [ErrPartlyStored]. The server refuses an unknown field in an Apply all the same.
func Lenient() Option { return Option{"Lenient", func(o *options) { o.lenient = true }} }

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

// IfResourceVersion makes Delete, Evict or Update fail with [ErrConflict] if the object
// has another version.
func IfResourceVersion(version string) Option {
	return Option{"IfResourceVersion", func(o *options) { o.version = &version }}
}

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
// rounded up to seconds; zero means at once. The server ignores it for other kinds.
func GracePeriod(d time.Duration) Option {
	return Option{"GracePeriod", func(o *options) { o.grace = &d }}
}

func (r Resource[T]) writeObject(ctx context.Context, method string, value any, o options) (written T, err error) {
	obj, err := r.client.toBody(value)
	if err != nil {
		return written, err
	}
	req, err := r.objectRequest(method, obj, o)
	if err != nil {
		return written, err
	}
	wasRead := !isZero(obj.get("metadata", "creationTimestamp"))
	return r.write(ctx, req, payload{obj, r.client.targetOf(reflect.TypeOf(value)).shape, wasRead}, o)
}

// write sends a request whose response is the written object.
func (r Resource[T]) write(ctx context.Context, req *request, sent payload, o options) (written T, err error) {
	var doubtful partial
	if !o.lenient {
		doubtful, err = r.checkBody(ctx, req, sent)
	}
	if err != nil {
		return written, err
	}
	if len(doubtful) == 0 {
		return r.fetch(ctx, req, nil)
	}
	return r.fetch(ctx, req, func(response []byte) error {
		c := comparer{scope: r.scope, listsMerge: req.contentType == applyPatch || req.contentType == strategicPatch}
		return c.checkResponse(ctx, req, nil, doubtful, parsePartial(response, nil))
	})
}

// objectRequest completes obj, and starts a write that has it as the body.
func (r Resource[T]) objectRequest(method string, obj partial, o options) (*request, error) {
	key, err := r.complete(obj, method)
	if err := cmp.Or(err, r.checkNoSelectors()); err != nil {
		return nil, err
	}
	if method == http.MethodPost && r.subresource == "" {
		key.Name = ""
	}
	req, err := r.request(method, key)
	if err != nil {
		return nil, err
	}
	req.query, req.once = o.query(), o.once
	req.body, err = encodeBody(obj)
	return req, err
}

// complete fills in what the resource knows about obj, and returns its key.
func (r Resource[T]) complete(obj partial, method string) (key Key, err error) {
	if obj["metadata"] == nil {
		obj["metadata"] = map[string]any{}
	}
	meta, ok := obj["metadata"].(map[string]any)
	if !ok {
		return key, r.errorf("the object's metadata is not a JSON object")
	}
	key = Key{obj.meta("namespace"), cmp.Or(obj.meta("name"), r.name)}
	if key.Name == "" && method == http.MethodPost && r.subresource == "" { // the server makes one up, or needs none
		key.Namespace, err = r.oneNamespace(key.Namespace)
	} else {
		key, err = r.locate(key)
		meta["name"] = key.Name
	}
	if key.Namespace != "" {
		meta["namespace"] = key.Namespace
	}
	if method == http.MethodPost {
		// The server refuses a version with a bare 500. See ErrResourceVersionSetOnCreate
		// in pkg/storage/errors.go in k8s.io/apiserver (all versions).
		delete(meta, "resourceVersion")
	}
	kind := r.bodyKind()
	return key, cmp.Or(err, r.fill(obj, "apiVersion", kind.APIVersion()), r.fill(obj, "kind", kind.Name))
}

func (s scope) fill(obj partial, field, value string) error {
	switch has, _ := obj[field].(string); {
	case has == "" && value != "":
		obj[field] = value
	case has != value && value != "" && s.subresource == "":
		return s.errorf("the object's %s is %q", field, has)
	}
	return nil
}

// bodyKind returns the kind of object that the resource's endpoint takes.
func (s scope) bodyKind() Kind {
	switch s.subresource {
	case "scale":
		return Kind{Group: "autoscaling", Version: "v1", Name: "Scale"}
	case "eviction":
		return Kind{Group: "policy", Version: "v1", Name: "Eviction"}
	case "token":
		return Kind{Group: "authentication.k8s.io", Version: "v1", Name: "TokenRequest"}
	case "binding":
		return Bindings
	}
	return s.kind
}

func (s scope) deleteCollection(ctx context.Context, o options) error {
	req, err := s.request(http.MethodDelete, Key{Namespace: s.listNamespaces()[0]})
	if err != nil {
		return err
	}
	req.query = s.selectors()
	err = s.sendDelete(ctx, req, o.deletion())
	if statusOf(err).Code == http.StatusMethodNotAllowed {
		return fmt.Errorf("%w; this kind cannot be deleted as a collection, so List, and then Delete each object", err)
	}
	return err
}

// mayIgnoreSelector reports whether the server might accept a field selector and not apply it. An
// aggregated server accepts the name and the namespace unasked, and other fields only if it supports them.
// See DefaultMetaV1FieldSelectorConversion in pkg/runtime/conversion.go in k8s.io/apimachinery (all versions).
func (s scope) mayIgnoreSelector() bool {
	byMetadata := s.name != "" || slices.ContainsFunc(s.fields, func(term string) bool { return strings.HasPrefix(term, "metadata.") })
	return byMetadata && !s.kind.isBuiltIn()
}

// deleteByFinalizers deletes a collection with the policy that each object needs.
func deleteByFinalizers(ctx context.Context, r Resource[finalized], o options) error {
	found, err := r.List(ctx)
	if err != nil && !errors.Is(err, ErrForbidden) {
		return err
	}
	if !slices.ContainsFunc(found, func(obj finalized) bool { return obj.policy() != Background }) {
		o.policy = Background
		return r.deleteCollection(ctx, o)
	}
	for _, obj := range found { // still as collections, which need no other permission
		o.policy = obj.policy()
		if err := r.WithName(obj.Metadata.Name).deleteCollection(ctx, o); err != nil {
			return err
		}
	}
	return nil
}

// orphansByDefault reports whether the server orphans the kind's dependents if a
// deletion names no policy. A deletion that names one removes the other policies' finalizers.
// See pkg/registry/batch/job/strategy.go in Kubernetes, and deletionFinalizersForGarbageCollection
// in pkg/registry/generic/registry/store.go in k8s.io/apiserver (all versions).
func orphansByDefault(k Kind) bool { return k.is(Jobs) || k.is(ReplicationControllers) }

type finalized struct {
	Metadata struct {
		Name       string
		Finalizers []string
	}
}

func (f finalized) policy() PropagationPolicy {
	switch {
	case slices.Contains(f.Metadata.Finalizers, "orphan"):
		return Orphan
	case slices.Contains(f.Metadata.Finalizers, "foregroundDeletion"):
		return Foreground
	}
	return Background
}

func (s scope) checkNoSubresource(verb string) error {
	if s.subresource != "" {
		return s.errorf("%s does not apply to subresource %q", verb, s.subresource)
	}
	return nil
}

// sendDelete sends body, and discards the response, which for DeleteAll has no bound.
func (s scope) sendDelete(ctx context.Context, req *request, body Object) (err error) {
	if req.body, err = encode(body); err != nil {
		return err
	}
	return s.client.call(ctx, req, discard)
}

// deleted turns the server's error for a deletion into the verb's result.
func (o options) deleted(err error) error {
	if o.mustExist {
		return err
	}
	return ignoreMissing(err)
}

type scaleObject struct {
	Spec   struct{ Replicas int }
	Status struct {
		Replicas       int
		Selector       scaleSelector
		TargetSelector string // beside a Selector that is a map, and more exact
	}
}

// A scaleSelector is a label selector. Aggregated servers may still serve the older form of
// Scale in apps/v1beta2/types.go in k8s.io/api, which has a map here.
type scaleSelector string

func (s *scaleSelector) UnmarshalJSON(data []byte) error {
	var labels map[string]string
	if json.Unmarshal(data, &labels) != nil {
		return json.Unmarshal(data, (*string)(s))
	}
	var terms []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		terms = append(terms, key+"="+labels[key])
	}
	*s = scaleSelector(strings.Join(terms, ","))
	return nil
}

type options struct {
	force, dryRun      bool
	lenient, mustExist bool
	orCreate, byPut    bool // of Update
	uid, version       *string
	policy             PropagationPolicy
	hasPolicy          bool
	grace              *time.Duration

	once bool // no Option sets this; see request.once
}

// gatherOptions reads the options of a verb that takes DryRun and those named.
func gatherOptions(verb string, given []Option, takes ...string) (o options, err error) {
	for _, option := range given {
		switch {
		case option.apply == nil: // the zero Option
		case option.name != "DryRun" && !slices.Contains(takes, option.name):
			return o, fmt.Errorf("kube: %s cannot honour the option %s", verb, option.name)
		default:
			option.apply(&o)
		}
	}
	switch {
	case o.uid != nil && *o.uid == "":
		return o, fmt.Errorf("kube: %s: the UID of IfUID is empty", verb)
	case o.version != nil && *o.version == "":
		return o, fmt.Errorf("kube: %s: the version of IfResourceVersion is empty", verb)
	case o.grace != nil && *o.grace < 0:
		return o, fmt.Errorf("kube: %s: the GracePeriod is negative", verb)
	case o.hasPolicy && !slices.Contains([]PropagationPolicy{Background, Foreground, Orphan}, o.policy):
		return o, shortened(fmt.Errorf("kube: %s: unknown propagation policy %q", verb, o.policy))
	}
	return o, nil
}

func (o options) query() url.Values {
	query := url.Values{}
	if o.dryRun {
		query.Set("dryRun", "All")
	}
	if !o.lenient {
		query.Set("fieldValidation", "Strict")
	}
	if o.force {
		query.Set("force", "true")
	}
	return query
}

// deletion returns DeleteOptions for a body. Once there is a body the server
// ignores options in the query, dryRun included. See DeleteResource in
// pkg/endpoints/handlers/delete.go in k8s.io/apiserver (all versions).
func (o options) deletion() Object {
	body := Object{}
	if o.policy != "" {
		body["propagationPolicy"] = o.policy
	}
	if o.dryRun {
		body["dryRun"] = []string{"All"}
	}
	if o.uid != nil || o.version != nil {
		body["preconditions"] = Object{"uid": o.uid, "resourceVersion": o.version} // null is no condition
	}
	if o.grace != nil {
		body["gracePeriodSeconds"] = wholeSeconds(*o.grace)
	}
	return body
}
