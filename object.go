package kube

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Key names an object among those of its kind. A cluster-scoped object has no
// Namespace.
type Key struct{ Namespace, Name string }

// String returns "namespace/name", or the name alone.
func (k Key) String() string {
	if k.Namespace == "" {
		return k.Name
	}
	return k.Namespace + "/" + k.Name
}

// ObjectMeta is the metadata that programs commonly use. It leaves out
// managedFields, which is often half of an object.
type ObjectMeta struct {
	Name              string            `json:"name,omitzero"`
	GenerateName      string            `json:"generateName,omitzero"`
	Namespace         string            `json:"namespace,omitzero"`
	UID               string            `json:"uid,omitzero"`
	ResourceVersion   string            `json:"resourceVersion,omitzero"`
	Generation        int64             `json:"generation,omitzero"`
	CreationTimestamp time.Time         `json:"creationTimestamp,omitzero"`
	DeletionTimestamp time.Time         `json:"deletionTimestamp,omitzero"` // zero until deletion starts
	Labels            map[string]string `json:"labels,omitzero"`
	Annotations       map[string]string `json:"annotations,omitzero"`
	Finalizers        []string          `json:"finalizers,omitzero"`
	OwnerReferences   []OwnerReference  `json:"ownerReferences,omitzero"`
}

// OwnerReference ties an object to an owner, with which it is garbage collected.
type OwnerReference struct {
	APIVersion         string `json:"apiVersion"`
	Kind               string `json:"kind"`
	Name               string `json:"name"`
	UID                string `json:"uid"`
	Controller         bool   `json:"controller,omitzero"`         // the owner manages the object; at most one may
	BlockOwnerDeletion bool   `json:"blockOwnerDeletion,omitzero"` // a foreground deletion of the owner waits for the object
}

// NewOwnerReference returns a reference to an object that was read from the
// server. Set Controller and BlockOwnerDeletion on the result where they apply.
func NewOwnerReference(kind Kind, owner ObjectMeta) (OwnerReference, error) {
	if kind.Name == "" || kind.Version == "" || owner.Name == "" || owner.UID == "" {
		return OwnerReference{}, errors.New("kube: a reference needs the kind's Name and Version, and the object's Name and UID")
	}
	return OwnerReference{APIVersion: kind.APIVersion(), Kind: kind.Name, Name: owner.Name, UID: owner.UID}, nil
}

// Object is a whole object of any kind. After decoding, its values are of the types
// map[string]any, []any, string, bool and [encoding/json.Number], or nil. Numbers stay exact.
type Object map[string]any

// UnmarshalJSON replaces the content of o with the JSON object in data.
func (o *Object) UnmarshalJSON(data []byte) error {
	tree, err := parseTree(data)
	if err != nil || tree == nil {
		return err
	}
	members, ok := tree.(map[string]any)
	if !ok {
		return errors.New("the JSON value is not an object")
	}
	*o = members
	return nil
}

// Get returns the value under a path of keys, such as "spec", "replicas", and
// whether there is one.
func (o Object) Get(path ...string) (any, bool) {
	var value any = map[string]any(o)
	for _, key := range path {
		var found bool
		switch members := value.(type) {
		case map[string]any:
			value, found = members[key]
		case Object:
			value, found = members[key]
		case map[string]string:
			value, found = members[key]
		}
		if !found {
			return nil, false
		}
	}
	return value, true
}

// GetString returns the string at path, or "" if there is none.
func (o Object) GetString(path ...string) string {
	value, _ := o.Get(path...)
	s, _ := value.(string)
	return s
}

// GetBool reports whether the value at path is true.
func (o Object) GetBool(path ...string) bool {
	value, _ := o.Get(path...)
	return value == true
}

// GetInt returns the integer at path, and whether there is one that fits in an int64.
func (o Object) GetInt(path ...string) (int64, bool) {
	value, _ := o.Get(path...)
	var n int64
	if value == nil || convert(value, &n) != nil {
		return 0, false
	}
	return n, true
}

// Set stores value under a path of keys, and creates any parent objects that are
// missing or null. It stores a copy of value, in the form that decoding would give. It
// returns an error and changes nothing if value cannot be encoded as JSON, or if a
// parent is not a JSON object.
func (o Object) Set(value any, path ...string) error {
	if len(path) == 0 {
		return errors.New("kube: Set needs a path")
	}
	tree, err := toTree(value)
	if err != nil {
		return fmt.Errorf("kube: setting %s: %w", JSONPointer(path...), err)
	}
	return setMember(o, path, 0, tree)
}

// Delete removes the value under a path of keys, if there is one. The parent objects
// stay, even if they become empty.
func (o Object) Delete(path ...string) {
	if len(path) == 0 {
		return
	}
	key, rest := path[0], path[1:]
	if len(rest) == 0 {
		delete(o, key)
		return
	}
	switch child := o[key].(type) {
	case map[string]any:
		Object(child).Delete(rest...)
	case Object:
		child.Delete(rest...)
	default: // as in Set, a Go value such as an ObjectMeta is replaced by its decoded form
		decoded, _ := toObject(child)
		if _, found := decoded.Get(rest...); found {
			decoded.Delete(rest...)
			o[key] = map[string]any(decoded)
		}
	}
}

// Meta returns a copy of the object's metadata. Fields of the wrong type, which
// a server never sends, are left zero.
func (o Object) Meta() (meta ObjectMeta) {
	_ = convert(o["metadata"], &meta)
	return meta
}

// Condition is an element of status.conditions, with the JSON of Kubernetes'
// standard condition.
type Condition struct {
	Type               string    `json:"type"`   // such as "Ready"
	Status             string    `json:"status"` // "True", "False" or "Unknown"
	Reason             string    `json:"reason"` // one word, such as "ConfigMissing"
	Message            string    `json:"message"`
	ObservedGeneration int64     `json:"observedGeneration,omitzero"` // the metadata.generation that it describes
	LastTransitionTime time.Time `json:"lastTransitionTime,omitzero"` // when Status last changed
}

// SetCondition adds c to conditions, or replaces the condition of the same Type,
// and reports whether that changed anything.
//
// LastTransitionTime changes only when Status does, so an operator that sets the
// same condition on every run has nothing to write. The new time is now, unless
// c has a time of its own. The Message is cut to 32,768 characters, since the
// standard schema refuses a longer one.
func SetCondition(conditions *[]Condition, c Condition) (changed bool) {
	message := []rune(c.Message)
	c.Message = string(message[:min(len(message), 32768)])
	i := conditionIndex(*conditions, c.Type)
	old, found := FindCondition(*conditions, c.Type)
	switch {
	case found && old.Status == c.Status:
		c.LastTransitionTime = old.LastTransitionTime
	case c.LastTransitionTime.IsZero() || c.LastTransitionTime.Equal(old.LastTransitionTime):
		c.LastTransitionTime = time.Now().UTC().Truncate(time.Second) // as the server stores times
	}
	if !found {
		*conditions = append(*conditions, c)
		return true
	}
	(*conditions)[i] = c
	return c != old
}

// FindCondition returns the condition of that type, and whether there is one.
func FindCondition(conditions []Condition, typ string) (Condition, bool) {
	if i := conditionIndex(conditions, typ); i >= 0 {
		return conditions[i], true
	}
	return Condition{}, false
}

func compareKeys(a, b Key) int {
	if a.Namespace != b.Namespace {
		return strings.Compare(a.Namespace, b.Namespace)
	}
	return strings.Compare(a.Name, b.Name)
}

// setMember sets path[depth:] in members.
func setMember(members map[string]any, path []string, depth int, tree any) error {
	key := path[depth]
	if depth == len(path)-1 {
		members[key] = tree
		return nil
	}
	child, ok := members[key].(map[string]any)
	if nested, isObject := members[key].(Object); isObject {
		child = nested
	} else if !ok { // absent, or a Go value such as an ObjectMeta
		decoded, err := toTree(members[key])
		child, ok = decoded.(map[string]any)
		if err != nil || !ok && decoded != nil {
			return fmt.Errorf("kube: cannot set %s: %s is not an object", JSONPointer(path...), JSONPointer(path[:depth+1]...))
		}
	}
	if child == nil {
		child = map[string]any{}
	}
	if err := setMember(child, path, depth+1, tree); err != nil {
		return err
	}
	members[key] = child
	return nil
}

func conditionIndex(conditions []Condition, typ string) int {
	return slices.IndexFunc(conditions, func(c Condition) bool { return c.Type == typ })
}
