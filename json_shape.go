package kube

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"strings"
	"unicode"
	"unicode/utf8"
)

// This file derives a shape from a Go type, by reflection and only once. The shape says
// which keys the type declares.

// A shape says which parts of a JSON value belong to a Go type. It follows json.Unmarshal,
// except that a field with a name in its tag has exactly that key, as in Kubernetes. Wherever
// the rules are subtle, it is nil, which keeps the whole value and leaves them to encoding/json.
type shape struct {
	typ        reflect.Type
	fields     map[string]*field // of a struct, by name
	untagged   map[string]*field // those that match in any case, by folded name
	elem       *shape            // of a map, slice or array
	elemTarget *target           // likewise
	byInitial  [32][]*field      // the fields by the initial of their name, which is faster to search than the map
	direct     bool              // a struct in which each name leads to one field, that can simply be set
}

type field struct {
	name     string
	typ      reflect.Type // nil if several fields share the name
	shape    *shape
	target   *target
	index    []int
	untagged bool
	quoted   bool // it has the option "string"
}

// targetOf returns the target and shape of a type, which it derives once for each client.
func (c *Client) targetOf(t reflect.Type) *target {
	known, ok := c.memo.Load(t)
	if !ok {
		seen := shapes{}
		to := newTarget(t, seen.of(t))
		for _, s := range seen {
			to.hasUntagged = to.hasUntagged || len(s.untagged) > 0
		}
		known, _ = c.memo.LoadOrStore(t, to)
	}
	return known.(*target)
}

// shapes remembers the types that were met, which ends recursion.
type shapes map[reflect.Type]*shape

func (seen shapes) of(t reflect.Type) *shape {
	for hops := 0; t != nil && t.Kind() == reflect.Pointer && hops < 10; hops++ { // a pointer type can point to itself
		t = t.Elem()
	}
	if s, ok := seen[t]; ok || t == nil || decodesItself(t) {
		return s
	}
	switch t.Kind() {
	case reflect.Map, reflect.Slice, reflect.Array:
		s := &shape{typ: t}
		seen[t] = s
		s.elem = seen.of(t.Elem())
		s.elemTarget = newTarget(t.Elem(), s.elem)
	case reflect.Struct:
		s := &shape{typ: t, fields: map[string]*field{}, untagged: map[string]*field{}, direct: true}
		if !s.collectFields(t, nil, map[reflect.Type]bool{}) {
			return nil
		}
		seen[t] = s
		for _, f := range s.fields {
			f.shape = seen.of(f.typ)
			f.target = newTarget(f.typ, f.shape)
		}
	}
	return seen[t]
}

func decodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	_, streams := p.MethodByName("UnmarshalJSONFrom") // honoured where encoding/json is built on v2
	return streams || p.Implements(reflect.TypeFor[json.Unmarshaler]()) ||
		p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// collectFields adds the fields of t and of the structs that it embeds. It
// reports false if it meets a tag whose meaning it cannot be sure of.
func (s *shape) collectFields(t reflect.Type, index []int, embedded map[reflect.Type]bool) bool {
	if embedded[t] {
		s.direct = false
		return true
	}
	embedded[t] = true
	defer delete(embedded, t)
	for i := range t.NumField() {
		f := t.Field(i)
		inner := f.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		embeds, tag := f.Anonymous && inner.Kind() == reflect.Struct, f.Tag.Get("json")
		name, options, _ := strings.Cut(tag, ",")
		switch {
		case tag == "-" || !f.IsExported() && !embeds:
		case embeds && name == "":
			s.direct = s.direct && f.Type.Kind() != reflect.Pointer
			if !s.collectFields(inner, appendCopy(index, i), embedded) {
				return false
			}
		case !isPlainTag(name, options):
			return false
		default:
			s.addField(&field{name: cmp.Or(name, f.Name), typ: f.Type, index: appendCopy(index, i), untagged: name == "", quoted: strings.Contains(options, "string")})
			s.direct = s.direct && f.IsExported()
		}
	}
	return true
}

// addField adds a field. Of those that share a name, the least deeply embedded one counts.
func (s *shape) addField(f *field) {
	name, folded := f.name, string(fold(nil, []byte(f.name)))
	rival, taken := s.fields[name]
	s.direct = s.direct && !taken && !f.quoted
	switch {
	case !taken:
		s.fields[name] = f
		s.byInitial[initial(folded[0])] = append(s.byInitial[initial(folded[0])], f)
	case len(f.index) < len(rival.index):
		*rival = *f
	case len(f.index) == len(rival.index) && rival.typ != f.typ:
		rival.typ = nil
	}
	switch alike := s.untagged[folded]; {
	case !f.untagged || alike == s.fields[name]:
	case alike == nil:
		s.untagged[folded] = s.fields[name]
	default: // two names differ only in case, so encoding/json must choose
		s.untagged[folded], s.direct = &field{untagged: true}, false
	}
}

func isPlainTag(name, options string) bool {
	for option := range strings.SplitSeq(options, ",") {
		if option == "inline" || option == "embed" || option == "unknown" || strings.HasPrefix(option, "case:") {
			return false
		}
	}
	return consistsOf(name, alphanumeric+"!#$%&()*+-./:;<=>?@[]^_{|}~ ")
}

// fold appends a form of name that is the same for all names that
// strings.EqualFold, and so encoding/json, takes as equal.
func fold(to, name []byte) []byte {
	for _, r := range string(name) {
		switch {
		case 'a' <= r && r <= 'z':
			r -= 'a' - 'A'
		case r >= utf8.RuneSelf:
			for first, other := r, unicode.SimpleFold(r); other != first; other = unicode.SimpleFold(other) {
				r = min(r, other)
			}
		}
		to = utf8.AppendRune(to, r)
	}
	return to
}

// initial is the same number for both cases of a letter.
func initial(c byte) byte { return c % 32 }

func (s *shape) isStruct() bool { return s != nil && s.fields != nil }

// member returns the field for the value under key, and whether the type wants that value.
func (s *shape) member(key []byte) (field, bool) {
	if !s.isStruct() {
		return field{shape: s.element()}, true
	}
	if f := s.field(key); f != nil {
		return *f, true
	}
	return field{}, false
}

// field returns the field of a struct that a key is decoded into, or nil.
func (s *shape) field(key []byte) *field {
	if len(key) > 0 && key[0] < utf8.RuneSelf {
		candidates := s.byInitial[initial(key[0])]
		for _, f := range candidates {
			if f.name == string(key) {
				return f
			}
		}
		if len(candidates) == 0 || len(s.untagged) == 0 {
			return nil
		}
	} else if f := s.fields[string(key)]; f != nil {
		return f
	}
	var space [64]byte
	return s.untagged[string(fold(space[:0], key))]
}

func (s *shape) element() *shape {
	if s == nil {
		return nil
	}
	return s.elem
}

// metadataOnly reports whether the type could be filled from an object's metadata.
func (s *shape) metadataOnly() bool {
	if !s.isStruct() {
		return false
	}
	for name := range s.fields {
		name = strings.ToLower(name)
		if name != "metadata" && name != "kind" && name != "apiversion" {
			return false
		}
	}
	return true
}
