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
// Where a comment cites a source file, the file is under k8s.io, in Kubernetes 1.29 and later.

// ParseManifest returns the objects that kubectl finds in YAML or JSON text, in
// order. The text may hold several documents, or JSON objects one after another.
// Empty documents are skipped, and a List, or a typed list such as a RoleList, is
// replaced by its items. Every object must have an apiVersion and a kind.
//
// As in kubectl, scalars follow YAML 1.1: without quotes, no and off are booleans,
// and 0644 is octal. An error names the document, the line and the cause, and
// quotes no value. Unlike kubectl, ParseManifest refuses text after a document's last value,
// and an unescaped U+0085, U+2028 or U+2029. Also unlike kubectl, it takes an object that
// has both a name and a field "items" for a list only if its kind ends in List.
//
// The text is limited to 128 MiB and 200 levels of nesting. With YAML aliases expanded, it
// is limited to 256 MiB and 3,000,000 values, where each key counts as a value too.
// Aliases may account for 64 MiB and 1,000,000 values of that.
func ParseManifest(data []byte) ([]Object, error) {
	text, err := manifestText(data)
	if err != nil {
		return nil, fmt.Errorf("kube: manifest: %w", err)
	}
	p := &yamlParser{src: text, limits: yamlLimits{depth: 200, values: maxManifestValues, bytes: 2 * maxManifestSize}}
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

// ErrNotChecked means that a dry run of [Client.ApplyManifest] found nothing
// wrong, but could not check the objects whose namespace or CRD does not exist yet.
var ErrNotChecked = errors.New("kube: the dry run could not check every object")

// ApplyManifest applies objects by server-side apply, as [Resource.Apply] does, in
// an order that works on an empty cluster. It applies Namespaces and CRDs first, and waits
// until the CRDs are served. APIServices, webhooks and admission policies go last.
// It takes [DryRun], [Force] and [Lenient], and never changes the caller's objects.
// Unlike Apply, and like kubectl, it lets the server ignore an object's status.
//
// An object without a namespace goes into the client's namespace. The namespace of a
// cluster-scoped object is ignored. Every object must have a name, and a kind that the
// server serves or that a CRD among the objects defines. Otherwise nothing is written,
// and the returned slice is nil.
//
// The result at index i is objects[i] as stored, or nil if it was not applied. The
// first failure ends the call, with an error that names the object. Objects that were
// applied stay, and are returned. Applying an object that is being deleted is a failure too.
// A dry run skips the objects that it cannot check, leaves their results nil, and returns [ErrNotChecked].
func (c *Client) ApplyManifest(ctx context.Context, manager string, objects []Object, opts ...Option) ([]Object, error) {
	if manager == "" {
		return nil, errors.New("kube: ApplyManifest needs the name of a field manager")
	}
	o, err := gatherOptions("ApplyManifest", opts, "Force", "Lenient")
	if err != nil {
		return nil, err
	}
	kinds := c.newKindFinder()
	entries, err := kinds.plan(ctx, objects, kinds.resolve)
	if err != nil {
		return nil, err
	}
	a := &manifestApplier{kindFinder: kinds, manager: manager, options: o, results: make([]Object, len(objects))}
	return a.results, a.run(ctx, a.lastCopies(entries))
}

// DeleteManifest deletes objects in the reverse of the order in which
// [Client.ApplyManifest] applies them. An object that is already gone is not an error.
// If an object has a uid, that is a precondition, as with [IfUID]. DeleteManifest takes
// [DryRun], [Propagation] and [GracePeriod]. Like [Resource.Delete], it does not wait
// for finalizers.
//
// Nothing is deleted unless every object has a name, an apiVersion and a kind. A kind
// that is neither served nor defined by a CRD among the objects may be misspelt, so
// DeleteManifest deletes the other objects and then returns [ErrNotServed].
// Any other failure ends the call at once. The error names the object.
func (c *Client) DeleteManifest(ctx context.Context, objects []Object, opts ...Option) error {
	if _, err := gatherOptions("DeleteManifest", opts, "Propagation", "GracePeriod"); err != nil {
		return err
	}
	kinds := c.newKindFinder()
	entries, err := kinds.plan(ctx, objects, kinds.resolveAnyVersion)
	if err != nil {
		return err
	}
	var firstNotServed error
	for _, e := range slices.Backward(entries) {
		switch err := e.delete(ctx, kinds, opts); {
		case err == nil:
		case !errors.Is(err, ErrNotServed):
			return e.wrap("deleting", err)
		case !kinds.defines(e.kind): // if the manifest has the object's CRD, deleting the CRD deletes the object
			firstNotServed = cmp.Or(firstNotServed, e.wrap("deleting", err))
		}
	}
	return firstNotServed
}

const (
	maxManifestSize = 128 << 20

	// The largest real manifests are bundles of CRDs, with about 50 bytes for each value, so they
	// reach the limit on size first. The densest text needs under 1 GB to reach this limit.
	maxManifestValues = 3_000_000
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
	// kubectl adds a final newline, which becomes part of a block scalar. See apimachinery/pkg/util/yaml/decoder.go.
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
// items. An object with neither an apiVersion nor a kind gets those in implied.
func appendObjects(objects []Object, value *yamlValue, implied typeMeta) ([]Object, error) {
	meta, err := readTypeMeta(value, implied)
	if err != nil {
		return nil, err
	}
	// kubectl takes anything with items for a list, and so loses a custom resource that has such a field.
	// See decode in apimachinery/pkg/apis/meta/v1/unstructured/helpers.go.
	itemKind, endsInList := strings.CutSuffix(meta.Kind, "List")
	_, items := value.member("items")
	if items != nil && (endsInList || !hasName(value)) {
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
		objects, err = appendObjects(objects, item, implied)
		if err != nil {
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
	*kindFinder
	options
	manager string

	copies    map[objectID][]int // for each object, the indexes at which the caller's slice has it
	results   []Object
	unchecked []string // what a dry run had to leave out, and why
}

// An objectID names an object in any version of its kind.
type objectID struct {
	group, plural string
	key           Key
}

func idOf(kind Kind, key Key) objectID { return objectID{kind.Group, kind.Plural, key} }

// lastCopies handles a manifest that has the same object several times, by keeping only the
// last entry for each object. Applying all of them would change the object on every call.
func (a *manifestApplier) lastCopies(entries []*manifestEntry) []*manifestEntry {
	a.copies = map[objectID][]int{}
	for _, e := range entries {
		id := idOf(e.kind, e.key)
		a.copies[id] = append(a.copies[id], e.index)
	}
	return slices.DeleteFunc(entries, func(e *manifestEntry) bool {
		copies := a.copies[idOf(e.kind, e.key)]
		return e.index != copies[len(copies)-1]
	})
}

func (a *manifestApplier) run(ctx context.Context, entries []*manifestEntry) error {
	first := 0
	for first < len(entries) && stageOf(entries[first].kind, nil) <= crdStage {
		first++
	}
	if err := a.applyEach(ctx, entries[:first]); err != nil {
		return err
	}
	for _, e := range entries[:first] {
		if err := a.waitUntilServed(ctx, e); err != nil {
			return e.wrap("waiting for", err)
		}
	}
	if err := a.applyEach(ctx, entries[first:]); err != nil {
		return err
	}
	if len(a.unchecked) > 0 {
		return shortened(fmt.Errorf("%w: %s", ErrNotChecked, strings.Join(a.unchecked, "; ")))
	}
	return nil
}

func (a *manifestApplier) applyEach(ctx context.Context, entries []*manifestEntry) error {
	for _, e := range entries {
		if a.dryRun && !a.serves(e.kind) {
			a.unchecked = append(a.unchecked, fmt.Sprintf("%s (its CRD does not exist yet)", e))
			continue
		}
		applied, err := a.apply(ctx, e)
		if a.dryRun && a.lacksNewNamespace(e, err) {
			a.unchecked = append(a.unchecked, fmt.Sprintf("%s (its namespace does not exist yet)", e))
		} else if err != nil {
			return e.wrap("applying", err)
		}
		for _, index := range a.copies[idOf(e.kind, e.key)] {
			a.results[index] = applied
		}
		if applied.GetString("metadata", "deletionTimestamp") != "" {
			return e.wrap("applying", errors.New("it is being deleted; apply the manifest again when it is gone"))
		}
	}
	return nil
}

// apply applies one object. It retries a refused custom resource whose CRD is in the manifest,
// because the server may not have noticed that CRD yet. Waiting for discovery is not enough, since
// discovery does not show schemas, and each replica of the server has its own cache of CRDs.
// See apiextensions-apiserver/pkg/apiserver/customresource_handler.go.
func (a *manifestApplier) apply(ctx context.Context, e *manifestEntry) (Object, error) {
	mayLag := !a.dryRun && a.defines(e.kind)
	for attempt := 1; ; attempt++ {
		applied, err := a.send(ctx, e)
		if err == nil && !a.dryRun && hasUnownedDefaults(applied) {
			return a.send(ctx, e)
		}
		refused := errors.Is(err, ErrNotServed) || errors.Is(err, ErrInvalid)
		if !refused || !mayLag || attempt == maxAttempts {
			return applied, err
		}
		if cause := a.client.sleep(ctx, requestBackoff(attempt, nil)); cause != nil {
			return nil, fmt.Errorf("%w while waiting to retry: %w", cause, err)
		}
	}
}

// send applies an object once. It sends the status, but lets the server ignore it.
func (a *manifestApplier) send(ctx context.Context, e *manifestEntry) (Object, error) {
	req, sent, err := e.resource.applyRequest(a.manager, e.object, a.options)
	if err != nil {
		return nil, err
	}
	delete(sent.members, "status")
	return e.resource.write(ctx, req, sent, a.options)
}

// hasUnownedDefaults reports whether the next apply would change an object. An object that
// has only a name, as a Namespace often does, is created without managedFields. The
// next apply then records an owner for its defaults, which makes a new resourceVersion.
// See apimachinery/pkg/util/managedfields/internal/skipnonapplied.go.
func hasUnownedDefaults(applied Object) bool {
	_, hasOwners := applied.Get("metadata", "managedFields")
	return !hasOwners && len(applied) > 3 // more than apiVersion, kind and metadata
}

// lacksNewNamespace reports whether err says that a namespace is missing which the manifest creates.
// The message comes from a Get in apiserver/pkg/admission/plugin/namespace/lifecycle/admission.go.
func (a *manifestApplier) lacksNewNamespace(e *manifestEntry, err error) bool {
	_, inManifest := a.copies[idOf(Namespaces, Key{Name: e.key.Namespace})]
	namesIt := strings.Contains(statusOf(err).Message, fmt.Sprintf("namespaces %q", e.key.Namespace))
	return inManifest && errors.Is(err, ErrNotFound) && namesIt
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

// anyQuotedIn reports whether message has one of the names in quotes, as in `"gz" is already
// in use`. See apiextensions-apiserver/pkg/controller/status/naming_controller.go.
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
// applied. The server lists them once the CRD is established, and never in a dry run.
func (a *manifestApplier) waitUntilServed(ctx context.Context, crd *manifestEntry) error {
	kinds := crd.definedKinds()
	isServed := func() bool { return !slices.ContainsFunc(kinds, func(k Kind) bool { return !a.serves(k) }) }
	wait := a.client.timeouts.update
	wait.likely = "the server has accepted the CRD but does not serve it"
	ctx, clock := wait.start(ctx)
	defer clock.stop()
	for polls := 1; !a.dryRun && !isServed(); polls++ {
		if err := a.client.sleep(ctx, backoff(25*time.Millisecond, time.Second, polls, nil)); err != nil {
			return err
		}
		d, err := a.client.discoverAll(ctx)
		if err != nil {
			return err
		}
		a.discovery = d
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

// A stage says when an object is applied. Objects are deleted in the reverse order.
type stage int

const (
	namespaceStage stage = iota
	crdStage
	accountStage // objects that permit or limit later ones, as a quota limits a pod
	configStage  // objects that a pod needs when it starts
	mainStage
	apiServiceStage // until its service is up, an APIService fails discovery for everybody
	aggregatedStage // objects that the manifest's APIServices serve, which must be deleted first
	webhookStage    // webhooks and policies, which could refuse other objects
)

// stageOf returns a kind's stage. Aggregated has the groups that the manifest's APIServices serve.
func stageOf(k Kind, aggregated map[string]bool) stage {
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
	case k.is(APIServices):
		return apiServiceStage
	case k.Group == ValidatingWebhookConfigurations.Group:
		return webhookStage
	case aggregated[k.Group]:
		return aggregatedStage
	}
	return mainStage
}

func sortByStage(entries []*manifestEntry) {
	aggregated := map[string]bool{}
	for _, e := range entries {
		if e.kind.is(APIServices) {
			_, group, _ := strings.Cut(e.key.Name, ".") // the name is always VERSION.GROUP
			aggregated[group] = true
		}
	}
	slices.SortStableFunc(entries, func(a, b *manifestEntry) int {
		return cmp.Compare(stageOf(a.kind, aggregated), stageOf(b.kind, aggregated))
	})
}

// A manifestEntry is one object of a manifest, checked and ready to send.
type manifestEntry struct {
	index    int    // in the caller's slice
	object   Object // a deep copy of the caller's object
	kind     Kind   // its Plural is empty until setKind is called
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

// read copies an object, and checks what needs no server.
func (e *manifestEntry) read(obj Object) (err error) {
	e.object, err = toObject(obj)
	if err != nil {
		return err
	}
	e.kind, err = declaredKind(e.object)
	if err != nil {
		return err
	}
	e.key, err = declaredKey(e.object)
	if err != nil {
		return err
	}
	if e.key.Name == "" {
		return fmt.Errorf("the %s has no metadata.name", printable(e.kind.Name))
	}
	return nil
}

// setKind sets the entry's resource and namespace, now that its kind is known.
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

func (e *manifestEntry) delete(ctx context.Context, kinds *kindFinder, opts []Option) error {
	if e.kind.Plural == "" {
		return kinds.notServed(e.kind)
	}
	if uid := e.object.GetString("metadata", "uid"); uid != "" {
		opts = append(slices.Clip(opts), IfUID(uid))
	}
	return e.resource.Delete(ctx, e.key.Name, opts...)
}

// A kindFinder finds the kinds of a manifest's objects with one discovery.
type kindFinder struct {
	client *Client
	*discovery
	defined []APIResource   // the kinds that the manifest's CRDs define
	asked   map[string]bool // the paths of the group versions that were asked directly
}

func (c *Client) newKindFinder() *kindFinder {
	return &kindFinder{client: c, asked: map[string]bool{}}
}

// plan returns an entry for each object, in the order of applying. It calls resolve to set each entry's kind.
func (f *kindFinder) plan(ctx context.Context, objects []Object, resolve func(context.Context, *manifestEntry) error) (entries []*manifestEntry, err error) {
	if len(objects) == 0 {
		return nil, nil
	}
	for i, obj := range objects {
		e := &manifestEntry{index: i}
		if err := e.read(obj); err != nil {
			return nil, e.wrap("checking", err)
		}
		entries = append(entries, e)
		for _, kind := range e.definedKinds() {
			f.defined = append(f.defined, APIResource{Kind: kind})
		}
	}
	f.discovery, err = f.client.discoverAll(ctx)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if err := resolve(ctx, e); err != nil {
			return nil, e.wrap("checking", err)
		}
	}
	sortByStage(entries)
	return entries, nil
}

func (f *kindFinder) serves(k Kind) bool {
	_, ok := findResource(f.resources, k)
	return ok
}

// defines reports whether one of the manifest's CRDs defines k, in any version.
func (f *kindFinder) defines(k Kind) bool {
	_, ok := inAnyVersion(f.defined, k)
	return ok
}

// resolve sets the kind of an entry that is to be applied.
func (f *kindFinder) resolve(ctx context.Context, e *manifestEntry) error {
	if kind, ok := findResource(f.defined, e.kind); ok {
		return e.setKind(f.client, kind)
	}
	kind, ok, err := f.find(ctx, e.kind)
	if !ok {
		return cmp.Or(err, f.notServed(e.kind))
	}
	return e.setKind(f.client, kind)
}

// resolveAnyVersion sets the kind of an entry that is to be deleted. Any version will do, since
// an object outlives the version that it was written in. If the kind is not served, the entry stays
// as it is. That is an error only if discovery failed for the kind's group.
func (f *kindFinder) resolveAnyVersion(ctx context.Context, e *manifestEntry) error {
	kind, ok, err := f.find(ctx, e.kind)
	if err != nil {
		return err
	}
	if !ok {
		kind, ok = inAnyVersion(f.resources, e.kind)
	}
	if !ok {
		return f.failures(func(failed Kind) bool { return failed.Group == e.kind.Group })
	}
	return e.setKind(f.client, kind)
}

func (f *kindFinder) notServed(k Kind) error {
	message := fmt.Sprintf("the server does not serve %q, and no CRD in the manifest defines it", k)
	if other, ok := inAnyVersion(f.resources, k); ok {
		message += "; the server has the kind in " + other.APIVersion()
	}
	return notServedError(message)
}

// find returns the resource of k's Group, Version and Name. If discovery lacks the resource,
// find asks the group itself, since discovery can be behind and omits groups that fail.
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

// inAnyVersion returns the resource of k's Group and Name, in the first version that has it.
func inAnyVersion(resources []APIResource, k Kind) (Kind, bool) {
	for _, r := range resources {
		if r.Kind.Group == k.Group && r.Kind.Name == k.Name {
			k.Version = r.Kind.Version
			return findResource(resources, k)
		}
	}
	return Kind{}, false
}
