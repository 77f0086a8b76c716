package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// This file parses manifests, and applies or deletes their objects in an order that works.

// ParseManifest returns the objects that kubectl finds in YAML or JSON text, in
// order. The text may hold several documents, or JSON objects one after another.
// Empty documents are skipped, and a List or a typed list such as a RoleList gives
// its items. Every object must have an apiVersion and a kind.
//
// As in kubectl, scalars follow YAML 1.1: without quotes, no and off are booleans,
// and 0644 is octal. An error names the document, the line and the cause, and
// quotes no value. The text is limited to 128 MiB; docs/manifests.md has the other limits.
func ParseManifest(data []byte) ([]Object, error) {
	text, err := manifestText(data)
	if err != nil {
		return nil, fmt.Errorf("kube: manifest: %w", err)
	}
	p := &yamlParser{src: text, limits: yamlLimits{maxManifestDepth, maxManifestValues, 2 * maxManifestSize}}
	var objects []Object
	for document := 1; !p.atEnd(); document++ {
		root, err := p.nextDocument()
		if err == nil && root.kind != nullKind {
			objects, err = appendObjects(objects, root, typeMeta{})
		}
		if err != nil {
			return nil, fmt.Errorf("kube: manifest: document %d, %w", document, err)
		}
	}
	return objects, nil
}

// ErrNotChecked is the error of a dry run of [Client.ApplyManifest] that found nothing
// wrong, but could not check the objects whose namespace or CRD does not exist yet.
var ErrNotChecked = errors.New("kube: the dry run could not check every object")

// ApplyManifest applies objects by server-side apply, as [Resource.Apply] does, in
// an order that works on an empty cluster. Namespaces and CRDs go first, and it waits
// until the CRDs are served. Webhooks, admission policies and APIServices go last.
// It takes [DryRun] and [Force], and never changes the caller's objects.
//
// An object without a namespace goes into the client's, and a namespace on a
// cluster-scoped object is ignored. Nothing is written unless every object has a
// name, and a kind that is served or that a CRD among the objects defines. If that
// check fails, the returned slice is nil.
//
// The result at index i is objects[i] as stored, or nil if it was not applied. The
// first failure ends the call, with an error that names the object; what was applied
// stays, and is returned. An object that is being deleted is a failure too. A dry run goes
// on past the objects that it cannot check, and then names them in an error that is [ErrNotChecked].
func (c *Client) ApplyManifest(ctx context.Context, manager string, objects []Object, opts ...Option) ([]Object, error) {
	if manager == "" {
		return nil, errors.New("kube: ApplyManifest needs the name of a field manager")
	}
	o, err := gatherOptions("ApplyManifest", opts, "Force", "Lenient")
	if err != nil {
		return nil, err
	}
	entries, err := newEntries(objects)
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	a := &manifestApplier{client: c, manager: manager, opts: opts, dryRun: o.dryRun, results: make([]Object, len(objects))}
	if err := a.plan(ctx, entries); err != nil {
		return nil, err
	}
	return a.results, a.run(ctx, entries)
}

// DeleteManifest deletes objects in the reverse of the order in which
// [Client.ApplyManifest] applies them. An object that is already gone is success,
// also if its kind is no longer served, or is misspelt. It takes [DryRun], [Propagation]
// and [GracePeriod]. Like [Resource.Delete], it does not wait for finalizers.
//
// Nothing is deleted unless every object has a name, an apiVersion and a kind. The
// first failure ends the call, with an error that names the object.
func (c *Client) DeleteManifest(ctx context.Context, objects []Object, opts ...Option) error {
	if _, err := gatherOptions("DeleteManifest", opts, "Propagation", "GracePeriod"); err != nil {
		return err
	}
	entries, err := newEntries(objects)
	if err != nil || len(entries) == 0 {
		return err
	}
	if entries, err = c.planDeletion(ctx, entries); err != nil {
		return err
	}
	for _, e := range slices.Backward(entries) {
		if err := c.deleteEntry(ctx, e, opts); err != nil {
			return e.wrap("deleting", err)
		}
	}
	return nil
}

const (
	maxManifestSize   = 128 << 20
	maxManifestDepth  = 200
	maxManifestValues = 20_000_000
)

// manifestText prepares a manifest for the YAML parser. Every line keeps its number.
func manifestText(data []byte) (string, error) {
	if len(data) > maxManifestSize {
		return "", errors.New("it is larger than 128 MiB")
	}
	text, _, err := decodeText(data)
	if err != nil {
		return "", err
	}
	// Files that were joined keep their byte order marks.
	text = strings.ReplaceAll(withLineFeeds(text), "\n\ufeff", "\n")
	// Strings in JSON may hold characters that YAML allows only as escapes.
	if strings.ContainsFunc(text, func(r rune) bool { return !isYAMLSafe(r) }) && isJSONStream(text) {
		text = string(escapeForYAML([]byte(text)))
	}
	// kubectl ends the last line, which shows in a block scalar.
	if !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return text, nil
}

func isJSONStream(text string) bool {
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		if err := decoder.Decode(&struct{}{}); err != nil {
			return errors.Is(err, io.EOF) && utf8.ValidString(text)
		}
	}
}

type typeMeta struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string `yaml:"kind"`
}

// appendObjects appends the object that value holds or, if that is a list, its
// items. An object with neither an apiVersion nor a kind gets the implied ones.
func appendObjects(objects []Object, value *yamlValue, implied typeMeta) ([]Object, error) {
	meta, err := readTypeMeta(value, implied)
	if err != nil {
		return nil, err
	}
	// kubectl takes anything with items for a list, and so loses a custom resource that has such a field.
	itemKind, endsInList := strings.CutSuffix(meta.Kind, "List")
	if _, items := value.member("items"); items != nil && (endsInList || !hasName(value)) {
		return appendItems(objects, items, typeMeta{meta.APIVersion, itemKind})
	}
	tree, err := value.tree()
	if err != nil {
		return nil, err
	}
	obj := tree.(map[string]any)
	obj["apiVersion"], obj["kind"] = meta.APIVersion, meta.Kind
	return append(objects, obj), nil
}

func hasName(object *yamlValue) bool {
	_, metadata := object.member("metadata")
	if metadata == nil || metadata.kind != mapKind {
		return false
	}
	_, name := metadata.member("name")
	return name != nil
}

func appendItems(objects []Object, items *yamlValue, implied typeMeta) (_ []Object, err error) {
	if items.kind != listKind && items.kind != nullKind {
		return nil, fmt.Errorf("line %d: items must be a list, not %s", items.line, items.kind)
	}
	for _, item := range items.items {
		if objects, err = appendObjects(objects, item, implied); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

func readTypeMeta(value *yamlValue, implied typeMeta) (meta typeMeta, err error) {
	if value.kind != mapKind {
		return meta, fmt.Errorf("line %d: expected an object with an apiVersion and a kind, not %s", value.line, value.kind)
	}
	if err := value.decodeMembers(valueOf(&meta)); err != nil {
		return meta, err
	}
	if meta == (typeMeta{}) {
		meta = implied
	}
	switch {
	case meta.Kind == "":
		return meta, fmt.Errorf("line %d: the object has no kind", value.line)
	case meta.APIVersion == "":
		return meta, fmt.Errorf("line %d: the object has no apiVersion", value.line)
	}
	return meta, nil
}

// A manifestApplier is one call of ApplyManifest.
type manifestApplier struct {
	client  *Client
	manager string
	opts    []Option
	dryRun  bool

	kinds   *kindFinder
	defined []APIResource                 // by the manifest's CRDs
	copies  map[objectID][]*manifestEntry // the entries of each object, in the order given

	results   []Object
	unchecked []string // what a dry run had to leave out, and why
}

// An objectID names an object in any version of its kind.
type objectID struct {
	group, plural string
	key           Key
}

func idOf(kind Kind, key Key) objectID { return objectID{kind.Group, kind.Plural, key} }

// plan finds every entry's kind, and sorts the entries.
func (a *manifestApplier) plan(ctx context.Context, entries []*manifestEntry) (err error) {
	if a.kinds, err = a.client.newKindFinder(ctx); err != nil {
		return err
	}
	for _, e := range entries {
		for _, kind := range e.definedKinds() {
			a.defined = append(a.defined, APIResource{Kind: kind})
		}
	}
	a.copies = map[objectID][]*manifestEntry{}
	for _, e := range entries {
		if err := a.findKind(ctx, e); err != nil {
			return e.wrap("checking", err)
		}
		id := idOf(e.kind, e.key)
		a.copies[id] = append(a.copies[id], e)
	}
	sortByStage(entries)
	return nil
}

func (a *manifestApplier) findKind(ctx context.Context, e *manifestEntry) error {
	if kind, ok := findResource(a.defined, e.kind); ok {
		return e.setKind(a.client, kind)
	}
	kind, ok, err := a.kinds.find(ctx, e.kind)
	if err != nil {
		return err
	}
	if ok {
		return e.setKind(a.client, kind)
	}
	message := fmt.Sprintf("the server does not serve %q, and no CRD in the manifest defines it", e.kind)
	if other, ok := a.kinds.otherVersion(e.kind); ok {
		message += "; the server has the kind in " + other.APIVersion()
	}
	return notServedError(message)
}

func (a *manifestApplier) run(ctx context.Context, entries []*manifestEntry) error {
	first := 0
	for first < len(entries) && stageOf(entries[first].kind) <= crdStage {
		first++
	}
	if err := a.applyEach(ctx, entries[:first]); err != nil {
		return err
	}
	for _, e := range entries[:first] {
		if a.dryRun || !a.isLastCopy(e) {
			continue
		}
		if err := a.waitUntilServed(ctx, e); err != nil {
			return e.wrap("waiting for", err)
		}
	}
	if err := a.applyEach(ctx, entries[first:]); err != nil {
		return err
	}
	return a.uncheckedError()
}

// isLastCopy is false if the manifest has the same object again later. Only the last
// copy is applied, since applying each in turn would change the object on every call.
func (a *manifestApplier) isLastCopy(e *manifestEntry) bool {
	copies := a.copies[idOf(e.kind, e.key)]
	return copies[len(copies)-1] == e
}

func (a *manifestApplier) applyEach(ctx context.Context, entries []*manifestEntry) error {
	for _, e := range entries {
		if !a.isLastCopy(e) {
			continue
		}
		if a.dryRun && !a.kinds.serves(e.kind) {
			a.unchecked = append(a.unchecked, fmt.Sprintf("%s (its CRD does not exist yet)", e))
			continue
		}
		applied, err := a.apply(ctx, e)
		if a.dryRun && a.lacksNewNamespace(e, err) {
			a.unchecked = append(a.unchecked, fmt.Sprintf("%s (its namespace does not exist yet)", e))
		} else if err != nil {
			return e.wrap("applying", err)
		}
		for _, same := range a.copies[idOf(e.kind, e.key)] {
			a.results[same.index] = applied
		}
		if applied.GetString("metadata", "deletionTimestamp") != "" {
			return e.wrap("applying", errors.New("it is being deleted; apply the manifest again when it is gone"))
		}
	}
	return nil
}

// apply retries if the server may not have noticed the manifest's CRD yet: discovery
// does not show a change of schema, and another replica of the server may have answered.
func (a *manifestApplier) apply(ctx context.Context, e *manifestEntry) (applied Object, err error) {
	_, hasCRD := findResource(a.defined, e.kind)
	err = a.client.retryBriefly(ctx, func() (done bool, err error) {
		applied, err = e.resource.Apply(ctx, a.manager, e.object, a.opts...)
		mayBeBehind := errors.Is(err, ErrNotServed) || errors.Is(err, ErrInvalid)
		return a.dryRun || !hasCRD || !mayBeBehind, err
	})
	if err == nil && !a.dryRun && hasUnownedDefaults(applied) {
		return e.resource.Apply(ctx, a.manager, e.object, a.opts...)
	}
	return applied, err
}

// hasUnownedDefaults reports whether the next apply would change an object. One that
// has only a name, as a Namespace often does, is created without managedFields. The
// next apply then records an owner for its defaults, which makes a new resourceVersion.
func hasUnownedDefaults(applied Object) bool {
	_, hasOwners := applied.Get("metadata", "managedFields")
	return !hasOwners && len(applied) > 3 // more than apiVersion, kind and metadata
}

// lacksNewNamespace reports whether err is for want of a namespace that the manifest creates.
func (a *manifestApplier) lacksNewNamespace(e *manifestEntry, err error) bool {
	return errors.Is(err, ErrNotFound) && a.copies[idOf(Namespaces, Key{Name: e.key.Namespace})] != nil &&
		strings.Contains(statusOf(err).Message, fmt.Sprintf("namespaces %q", e.key.Namespace))
}

func (a *manifestApplier) uncheckedError() error {
	const most = 50
	if len(a.unchecked) == 0 {
		return nil
	}
	if more := len(a.unchecked) - most; more > 0 {
		a.unchecked = append(a.unchecked[:most], fmt.Sprintf("and %d more", more))
	}
	return fmt.Errorf("%w: %s", ErrNotChecked, strings.Join(a.unchecked, "; "))
}

// crdFields is what a CustomResourceDefinition says about where its objects are served.
type crdFields struct {
	Spec struct {
		Group, Scope string
		Names        crdNames
		Versions     []struct {
			Name   string
			Served bool
		}
	}
	Status struct {
		Conditions []struct{ Type, Status, Message string }
	}
}

type crdNames struct {
	Kind, ListKind, Plural, Singular string
	ShortNames                       []string
}

// anyQuotedIn reports whether message has one of the names in quotes.
func (n crdNames) anyQuotedIn(message string) bool {
	names := append([]string{n.Kind, n.ListKind, n.Plural, n.Singular}, n.ShortNames...)
	return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(message, strconv.Quote(name)) })
}

// definedKinds returns the served versions of a CRD, and nothing for any other object.
func (e *manifestEntry) definedKinds() (kinds []Kind) {
	if e.kind.Group != CustomResourceDefinitions.Group || e.kind.Name != CustomResourceDefinitions.Name {
		return nil
	}
	var crd crdFields
	_ = convert(e.object, &crd) // the server will say what is wrong with a malformed CRD
	spec := crd.Spec
	for _, version := range spec.Versions {
		if version.Served {
			kinds = append(kinds, Kind{spec.Group, version.Name, spec.Names.Kind, spec.Names.Plural, spec.Scope == "Namespaced"})
		}
	}
	return kinds
}

// waitUntilServed waits until discovery lists the kinds of a CRD that was just
// applied. The server lists them once the CRD is established.
func (a *manifestApplier) waitUntilServed(ctx context.Context, crd *manifestEntry) error {
	kinds := crd.definedKinds()
	isServed := func() bool { return !slices.ContainsFunc(kinds, func(k Kind) bool { return !a.kinds.serves(k) }) }
	wait := a.client.timeouts.update
	wait.likely = "the server has accepted the CRD but does not serve it"
	ctx, clock := wait.start(ctx)
	defer clock.stop()
	for polls := 1; !isServed(); polls++ {
		if err := a.client.sleep(ctx, backoff(25*time.Millisecond, time.Second, polls, nil)); err != nil {
			return err
		}
		d, err := a.client.discoverAll(ctx)
		if err != nil {
			return err
		}
		a.kinds.discovery = d
		if !isServed() {
			if err := a.client.checkNamesAccepted(ctx, crd.key.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkNamesAccepted fails if another CRD has one of this CRD's names, since waiting would not help.
func (c *Client) checkNamesAccepted(ctx context.Context, name string) error {
	crd, err := For[crdFields](c, CustomResourceDefinitions).Get(ctx, name)
	for _, condition := range crd.Status.Conditions {
		// Just after a CRD is corrected, the condition may still be about its earlier names.
		if condition.Type == "NamesAccepted" && condition.Status == "False" && crd.Spec.Names.anyQuotedIn(condition.Message) {
			return fmt.Errorf("the server does not accept the CRD's names: %s", printable(condition.Message))
		}
	}
	if errors.Is(err, ErrForbidden) { // applying needs no permission to get
		return nil
	}
	return err
}

// planDeletion returns the entries whose kinds are still served, in the order of applying.
func (c *Client) planDeletion(ctx context.Context, entries []*manifestEntry) (served []*manifestEntry, err error) {
	kinds, err := c.newKindFinder(ctx)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		kind, ok, err := kinds.find(ctx, e.kind)
		if err == nil && !ok {
			kind, ok, err = kinds.stillServed(e.kind)
		}
		if ok {
			served, err = append(served, e), e.setKind(c, kind)
		}
		if err != nil {
			return nil, e.wrap("checking", err)
		}
	}
	sortByStage(served)
	return served, nil
}

// stillServed looks for k in every version, because objects outlive the version that
// they were written in. It fails if a version of k's group could not be read.
func (d *discovery) stillServed(k Kind) (Kind, bool, error) {
	if other, ok := d.otherVersion(k); ok {
		return other, true, nil
	}
	return Kind{}, false, d.failures(func(failed Kind) bool { return failed.Group == k.Group })
}

// deleteEntry takes ErrNotServed for success only once discovery agrees. The kind's CRD
// may have gone a moment ago, but a proxy that has lost its cluster answers 404 as well.
func (c *Client) deleteEntry(ctx context.Context, e *manifestEntry, opts []Option) error {
	return c.retryBriefly(ctx, func() (done bool, err error) {
		refusal := e.resource.Delete(ctx, e.key.Name, opts...)
		if !errors.Is(refusal, ErrNotServed) {
			return true, refusal
		}
		d, err := c.discoverAll(ctx)
		if err != nil {
			return true, err
		}
		if _, ok, err := d.stillServed(e.kind); !ok {
			return true, err
		}
		return false, refusal
	})
}

// A stage says when an object is applied. Deletion goes the other way.
type stage int

const (
	namespaceStage stage = iota
	crdStage
	accountStage // what permits or limits later objects, such as a pod or a binding
	configStage  // what a pod needs when it starts
	mainStage
	webhookStage // what could refuse other objects, or calls a service that is not up yet
)

func stageOf(k Kind) stage {
	isAny := func(kinds ...Kind) bool { return slices.ContainsFunc(kinds, k.is) }
	switch {
	case k.is(Namespaces):
		return namespaceStage
	case k.is(CustomResourceDefinitions):
		return crdStage
	case isAny(ServiceAccounts, Roles, ClusterRoles, LimitRanges, ResourceQuotas, NetworkPolicies),
		isAny(PriorityClasses, RuntimeClasses, StorageClasses, IngressClasses):
		return accountStage
	case isAny(RoleBindings, ClusterRoleBindings, ConfigMaps, Secrets, Services):
		return configStage
	case k.is(APIServices), k.Group == ValidatingWebhookConfigurations.Group:
		return webhookStage
	}
	return mainStage
}

// A manifestEntry is one object of a manifest, checked and ready to send.
type manifestEntry struct {
	index    int    // among the caller's objects
	object   Object // a copy
	kind     Kind   // without a Plural until it is found
	key      Key
	resource Resource[Object]
}

// String names the object, as in `object 3, ConfigMap "shop/settings"`.
func (e *manifestEntry) String() string {
	if e.key.Name == "" {
		return fmt.Sprint("object ", e.index+1)
	}
	return fmt.Sprintf("object %d, %s %q", e.index+1, printable(e.kind.Name), e.key)
}

// wrap names the object in an error from a step, such as "applying".
func (e *manifestEntry) wrap(step string, err error) error {
	return shortened(fmt.Errorf("kube: %s %s: %w", step, e, err))
}

// newEntries copies the objects, and checks what needs no server.
func newEntries(objects []Object) ([]*manifestEntry, error) {
	entries := make([]*manifestEntry, len(objects))
	for i, obj := range objects {
		entries[i] = &manifestEntry{index: i}
		if err := entries[i].read(obj); err != nil {
			return nil, entries[i].wrap("checking", err)
		}
	}
	return entries, nil
}

func (e *manifestEntry) read(obj Object) (err error) {
	if obj == nil {
		return errors.New("the object is nil")
	}
	if e.object, err = toObject(obj); err != nil {
		return err
	}
	if e.kind, err = declaredKind(e.object); err != nil {
		return err
	}
	if e.key, err = declaredKey(e.object); err != nil {
		return err
	}
	if e.key.Name == "" {
		return fmt.Errorf("the %s has no metadata.name", printable(e.kind.Name))
	}
	return nil
}

// setKind settles where the object is served, and in which namespace.
func (e *manifestEntry) setKind(c *Client, kind Kind) error {
	if !kind.Namespaced {
		e.key.Namespace = ""
		delete(e.object["metadata"].(map[string]any), "namespace")
	}
	e.kind, e.resource = kind, c.resourceIn(kind, e.key.Namespace)
	key, err := e.resource.locate(e.key)
	if err == nil {
		e.key = key
	}
	return err
}

func sortByStage(entries []*manifestEntry) {
	slices.SortStableFunc(entries, func(a, b *manifestEntry) int { return cmp.Compare(stageOf(a.kind), stageOf(b.kind)) })
}

// A kindFinder finds the kinds of a manifest's objects with one discovery.
type kindFinder struct {
	client *Client
	*discovery
	asked map[string]bool // the paths of the group versions that were asked directly
}

func (c *Client) newKindFinder(ctx context.Context) (*kindFinder, error) {
	d, err := c.discoverAll(ctx)
	return &kindFinder{c, d, map[string]bool{}}, err
}

// find returns the resource of k's Group, Version and Name. If discovery lacks it, find
// asks the group itself, since discovery can be behind and omits groups that fail.
func (f *kindFinder) find(ctx context.Context, k Kind) (found Kind, ok bool, err error) {
	path := groupPath(k)
	found, ok = findResource(f.resources, k)
	if ok || f.asked[path] {
		return found, ok, nil
	}
	resources, err := f.client.groupResources(ctx, &request{method: http.MethodGet, path: path}, k)
	f.asked[path], f.resources = true, append(f.resources, resources...)
	found, ok = findResource(resources, k)
	return found, ok, err
}

// otherVersion returns the resource of k's Group and Name, in any version that is served.
func (d *discovery) otherVersion(k Kind) (Kind, bool) {
	for _, r := range d.resources {
		if r.Kind.Group == k.Group && r.Kind.Name == k.Name {
			k.Version = r.Kind.Version
			return findResource(d.resources, k)
		}
	}
	return Kind{}, false
}

func (d *discovery) serves(k Kind) bool {
	_, ok := findResource(d.resources, k)
	return ok
}

// retryBriefly calls attempt until it is done, for a second or two. That is how long
// an API server may take to notice that a CRD has changed.
func (c *Client) retryBriefly(ctx context.Context, attempt func() (done bool, err error)) error {
	for failures := 1; ; failures++ {
		done, err := attempt()
		if done || failures == maxAttempts {
			return err
		}
		if cause := c.sleep(ctx, requestBackoff(failures, nil)); cause != nil {
			return fmt.Errorf("%w while waiting to retry: %w", cause, err)
		}
	}
}
