package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
)

// Patch is a change to one object. Make one with [JSONPatch], [MergePatch] or
// [StrategicPatch]; a mistake in their arguments is reported by [Resource.Patch].
type Patch struct {
	contentType string
	body        []byte
	sent        payload
	err         error
}

// The content types of patches.
const (
	jsonPatch      = "application/json-patch+json"
	mergePatch     = "application/merge-patch+json"
	strategicPatch = "application/strategic-merge-patch+json"
	applyPatch     = "application/apply-patch+yaml"
)

// PatchOp is one operation of a JSON patch (RFC 6902).
type PatchOp struct {
	Op    string // "add", "remove", "replace", "move", "copy" or "test"
	Path  string // a JSON Pointer; see [JSONPointer]
	From  string // for move and copy
	Value any    // for add, replace and test; nil is null
}

// JSONPatch applies operations in order, all or none. It needs at least one. The
// server refuses a failed test like any operation that does not fit the object,
// with [ErrInvalid].
func JSONPatch(ops ...PatchOp) Patch {
	if len(ops) == 0 {
		return Patch{err: errors.New("kube: a JSON patch needs at least one operation")}
	}
	list, changed := make([]Object, len(ops)), partial{}
	for i, op := range ops {
		list[i] = Object{"op": op.Op, "path": op.Path}
		switch op.Op {
		case "add", "replace", "test":
			list[i]["value"] = op.Value
		case "move", "copy":
			list[i]["from"] = op.From
		case "remove":
		default:
			return Patch{err: fmt.Errorf("kube: JSON patch operation %d has the unknown Op %q", i, op.Op)}
		}
		if op.Path != "" && op.Path[0] != '/' {
			return Patch{err: fmt.Errorf("kube: JSON patch path %q does not start with a slash", op.Path)}
		}
		if op.Op != "test" {
			changed[firstKey(op.Path)] = true
		}
		if op.Op == "move" {
			changed[firstKey(op.From)] = true
		}
	}
	body, err := encode(list)
	return Patch{jsonPatch, withoutNullTimestamps(body), payload{members: changed}, err}
}

// JSONPointer joins keys into the path of a [PatchOp], escaping "/" and "~".
func JSONPointer(keys ...string) string {
	var pointer strings.Builder
	for _, key := range keys {
		pointer.WriteString("/" + strings.ReplaceAll(strings.ReplaceAll(key, "~", "~0"), "/", "~1"))
	}
	return pointer.String()
}

// MergePatch merges v, which must encode as a JSON object, into the object
// (RFC 7386): null removes a field, and a list replaces the whole list.
func MergePatch(v any) Patch { return objectPatch(mergePatch, v) }

// StrategicPatch is like [MergePatch], but merges lists such as containers by
// their keys. Custom resources do not support it.
func StrategicPatch(v any) Patch { return objectPatch(strategicPatch, v) }

// Patch changes an object and returns it. It takes [DryRun] and [Lenient].
func (r Resource[T]) Patch(ctx context.Context, name string, patch Patch, opts ...Option) (patched T, err error) {
	o, err := gatherOptions("Patch", opts, "Lenient")
	if err != nil {
		return patched, err
	}
	return r.patch(ctx, name, patch, o)
}

// Apply declares the fields that manager wants an object to have, by server-side
// apply, and creates the object if need be. Fields that manager applied before
// and now leaves out are removed; those of other managers are left alone. A list that
// the kind treats as atomic, such as a Node's taints, is one field, and is replaced whole.
// Apply takes [DryRun], [Force] and [Lenient].
//
// The manager owns every field that json.Marshal gives for obj, zero values too, so tag
// the fields of a struct omitzero, and make a bool or a number a pointer if its zero
// matters. Changing a field that another manager owns is [ErrConflict], unless with
// [Force]; the error's Causes name each field and manager. The fields that your own
// program wrote with Create or Update count as another manager's.
//
// Apply leaves out metadata.managedFields, so obj may be an object that was read. It
// leaves the rules of a ClusterRole with an aggregationRule to the control plane. It
// sends a Secret's stringData as data, so that a key that is left out later is removed.
// Unlike [Client.ApplyManifest], it succeeds on an object that is being deleted.
func (r Resource[T]) Apply(ctx context.Context, manager string, obj any, opts ...Option) (applied T, err error) {
	o, err := gatherOptions("Apply", opts, "Force", "Lenient")
	if err != nil {
		return applied, err
	}
	if manager == "" {
		return applied, r.errorf("Apply needs the name of a field manager")
	}
	req, sent, err := r.applyRequest(manager, obj, o)
	if err != nil {
		return applied, err
	}
	return r.write(ctx, req, sent, o)
}

func (r Resource[T]) patch(ctx context.Context, name string, patch Patch, o options) (patched T, err error) {
	req, err := r.patchRequest(name, patch, o)
	if err != nil {
		return patched, err
	}
	return r.write(ctx, req, patch.sent, o)
}

func (r Resource[T]) patchRequest(name string, patch Patch, o options) (*request, error) {
	req, err := r.requestFor(http.MethodPatch, name)
	if err := cmp.Or(err, patch.err); err != nil {
		return nil, err
	}
	req.query, req.contentType, req.body = o.query(), patch.contentType, patch.body
	return req, nil
}

// applyRequest returns the request of Apply or ApplyManifest for one object, and what it sends.
func (r Resource[T]) applyRequest(manager string, obj any, o options) (req *request, sent payload, err error) {
	body, err := r.client.toBody(obj)
	if err != nil {
		return nil, sent, err
	}
	sent = payload{body, r.client.targetOf(reflect.TypeOf(obj)).shape, len(body) == 1}
	prepareApply(r.kind, body)
	if req, err = r.objectRequest(http.MethodPatch, body, o); err != nil {
		return nil, sent, err
	}
	req.query.Set("fieldManager", manager)
	req.contentType, req.body = applyPatch, escapeForYAML(withPlainEscapes(req.body))
	return req, sent, nil
}

// prepareApply changes what the server would refuse, or record the wrong owner for. The rules
// of an aggregated ClusterRole belong to pkg/controller/clusterroleaggregation in Kubernetes (all versions).
func prepareApply(kind Kind, obj partial) {
	delete(membersOf(obj["metadata"]), "managedFields")
	switch {
	case kind.is(ClusterRoles) && obj["aggregationRule"] != nil:
		delete(obj, "rules")
	case kind.is(Secrets):
		moveStringData(obj)
	}
}

// moveStringData merges stringData into data. The server would do that too, but then
// no manager would own the keys; see pkg/apis/core/v1/conversion.go in Kubernetes (all versions).
// What has the wrong type stays, for the server to refuse.
func moveStringData(secret partial) {
	texts, data := membersOf(secret["stringData"]), membersOf(secret["data"])
	if secret["data"] == nil {
		data = map[string]any{}
	}
	if texts == nil || data == nil {
		return
	}
	for key, value := range texts {
		if text, isText := value.(string); isText || value == nil {
			data[key] = base64.StdEncoding.EncodeToString([]byte(text))
			secret["data"] = data
			delete(texts, key)
		}
	}
	secret["stringData"] = texts
	if len(texts) == 0 {
		delete(secret, "stringData")
	}
}

func objectPatch(contentType string, v any) Patch {
	sh := shapes{}.of(reflect.TypeOf(v))
	obj, err := toTaggedObject(v, sh)
	if err != nil {
		return Patch{err: err}
	}
	body, err := encode(obj)
	return Patch{contentType, withoutNullTimestamps(body), payload{obj, sh, !sh.isStruct() || len(obj) == 1}, err}
}

// firstKey returns the first key of a JSON Pointer, still escaped.
func firstKey(pointer string) string {
	key, _, _ := strings.Cut(strings.TrimPrefix(pointer, "/"), "/")
	return key
}

// The server reads an applied object as YAML 1.1, which not all JSON is. See applyPatcher in
// pkg/endpoints/handlers/patch.go in k8s.io/apiserver (all versions).

// withPlainEscapes encodes JSON again if it may have an escaped slash or a surrogate pair,
// which YAML refuses. Only a json.RawMessage or a MarshalJSON method brings those.
func withPlainEscapes(text []byte) []byte {
	if bytes.Contains(text, []byte(`\/`)) || bytes.Contains(text, []byte(`\u`)) {
		tree, _ := parseTree(text) // we encoded it
		text, _ = encode(tree)
	}
	return text
}

// escapeForYAML escapes the characters that JSON allows in strings, but that YAML
// would refuse or change.
func escapeForYAML(json []byte) []byte {
	if !slices.ContainsFunc(json, func(c byte) bool { return c < ' ' || c > '~' }) {
		return json
	}
	escaped := make([]byte, 0, len(json))
	for _, r := range string(json) {
		if isYAMLSafe(r) {
			escaped = append(escaped, string(r)...)
		} else {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		}
	}
	return escaped
}

// isYAMLSafe reports whether r may stand in YAML unescaped and mean itself.
// U+0085, U+2028 and U+2029 are line breaks to YAML 1.1 but not to editors.
func isYAMLSafe(r rune) bool {
	switch r {
	case '\t', '\n':
		return true
	case 0x2028, 0x2029, 0xfeff, 0xfffe, 0xffff:
		return false
	}
	return r >= ' ' && (r < 0x7f || r > 0x9f)
}
