package kube

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// This file cuts JSON down to the fields that a Go type declares. Reflection derives a shape
// from the type, once. A pruner then copies what the shape wants from each object of a
// response, and records the metadata that the library needs.

// A shape says which parts of a JSON value belong to a Go type. It follows json.Unmarshal,
// except that a field with a name in its tag has exactly that key, as in Kubernetes. Wherever
// the rules are subtle, it is nil, which keeps the whole value and leaves them to encoding/json.
type shape struct {
	typ        reflect.Type
	fields     map[string]*field // of a struct, by name
	untagged   map[string]*field // those that match in any case, by folded name
	elem       *shape            // of a map, slice or array
	elemTarget *target           // likewise
	initials   uint32            // a bit for the first letter of each field, which rules most other keys out
	direct     bool              // a struct in which each name leads to one field, that can simply be set
}

type field struct {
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
			s.addField(cmp.Or(name, f.Name), &field{typ: f.Type, index: appendCopy(index, i), untagged: name == "", quoted: strings.Contains(options, "string")})
			s.direct = s.direct && f.IsExported()
		}
	}
	return true
}

// addField adds a field. Of those that share a name, the least deeply embedded one counts.
func (s *shape) addField(name string, f *field) {
	folded := string(fold(nil, []byte(name)))
	rival, taken := s.fields[name]
	s.direct = s.direct && !taken && !f.quoted
	switch {
	case !taken:
		s.fields[name] = f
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
	s.initials |= initial(folded[0])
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

// initial is the same bit for both cases of a letter.
func initial(c byte) uint32 { return 1 << (c % 32) }

func (s *shape) isStruct() bool { return s != nil && s.fields != nil }

// member returns the field for the value under key, and whether the type wants that value.
func (s *shape) member(key []byte) (field, bool) {
	if !s.isStruct() {
		return field{shape: s.element()}, true
	}
	if len(key) > 0 && key[0] < utf8.RuneSelf && s.initials&initial(key[0]) == 0 {
		return field{}, false
	}
	if f := s.field(key); f != nil {
		return *f, true
	}
	return field{}, false
}

// field returns the field of a struct that a key is decoded into, or nil.
func (s *shape) field(key []byte) *field {
	if f := s.fields[string(key)]; f != nil || len(s.untagged) == 0 {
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

// A metaField is a part of an object that the library needs, whatever T declares.
type metaField int

const (
	elsewhere metaField = iota
	atRoot
	atMetadata
	atKind
	atAPIVersion
	atName
	atNamespace
	atUID
	atVersion
	atGeneration
	atDeletion
	atGracePeriod
	atFinalizers
	atAnnotations
	metaFieldCount
)

func (p metaField) child(key []byte) metaField {
	switch p {
	case atRoot:
		switch string(key) {
		case "kind":
			return atKind
		case "apiVersion":
			return atAPIVersion
		case "metadata":
			return atMetadata
		}
	case atMetadata:
		switch string(key) {
		case "name":
			return atName
		case "namespace":
			return atNamespace
		case "uid":
			return atUID
		case "resourceVersion":
			return atVersion
		case "generation":
			return atGeneration
		case "deletionTimestamp":
			return atDeletion
		case "deletionGracePeriodSeconds":
			return atGracePeriod
		case "finalizers":
			return atFinalizers
		case "annotations":
			return atAnnotations
		}
	}
	return elsewhere
}

// An item is one object from the server. Its bytes belong to the pruner that
// read it, and are valid until the pruner reads the next object.
type item struct {
	pruned []byte                 // the object without what T does not declare
	found  [metaFieldCount][]byte // the JSON of each metaField; atRoot has the whole object
}

func (it *item) text(at metaField) string { return string(unquote(it.found[at])) }
func (it *item) key() Key                 { return Key{it.text(atNamespace), it.text(atName)} }
func (it *item) deleting() bool           { return len(unquote(it.found[atDeletion])) > 0 }

// number returns zero for a field that is absent.
func (it *item) number(at metaField) (n int64) {
	if text := it.found[at]; text != nil {
		n, _ = strconv.ParseInt(string(text), 10, 64)
	}
	return n
}

// A pruner reads objects, and in the same pass cuts them down to a shape.
type pruner struct {
	scanner
	item
	shape *shape
	kind  Kind // for objects that come without kind and apiVersion
}

// readObject reads text, which must be one object, into p.item.
func (p *pruner) readObject(text []byte) error {
	p.scanner = scanner{buf: text}
	p.object()
	return p.finish()
}

// object reads the next value, which must be an object, into p.item.
func (p *pruner) object() {
	if p.peek() != '{' {
		p.unexpected("an object")
		return
	}
	p.item = item{pruned: p.pruned[:0]}
	outer := p.depth
	p.depth = 0
	p.keep(p.shape, atRoot)
	p.depth = outer
	if len(p.found[atRoot]) > maxObjectSize {
		p.fail(errTooLarge)
	}
	if p.err == nil && p.kind.Name != "" {
		// Items of built-in lists have no kind, and metadata-only ones have another.
		partial := string(unquote(p.found[atKind])) == "PartialObjectMetadata"
		p.addMember("kind", p.kind.Name, partial || p.found[atKind] == nil)
		p.addMember("apiVersion", p.kind.APIVersion(), partial || p.found[atAPIVersion] == nil)
	}
}

// addMember adds a member at the end of the pruned object, where it overrides an earlier one.
func (p *pruner) addMember(key, value string, needed bool) {
	if _, wanted := p.shape.member([]byte(key)); !needed || !wanted {
		return
	}
	p.pruned = p.pruned[:len(p.pruned)-1]
	if inside := (scanner{buf: p.pruned[1:]}); inside.peek() != 0 {
		p.pruned = append(p.pruned, ',')
	}
	quoted, _ := json.Marshal(value) // a string always encodes
	p.pruned = fmt.Appendf(p.pruned, `"%s":%s}`, key, quoted)
}

// keep reads one value and appends what sh wants of it to p.pruned.
func (p *pruner) keep(sh *shape, at metaField) {
	c := p.peek()
	start := p.pos
	switch {
	case c == '{' && (sh.isStruct() || sh.element() != nil):
		p.keepMembers(sh, at)
	case c == '[' && sh.element() != nil:
		p.pruned = append(p.pruned, '[')
		for more := p.open('[', ']'); more; more = p.more(']') {
			p.separate()
			p.keep(sh.elem, elsewhere)
		}
		p.pruned = append(p.pruned, ']')
	default:
		p.drop(at)
		p.pruned = append(p.pruned, p.buf[start:p.pos]...)
	}
	p.found[at] = p.buf[start:p.pos]
}

func (p *pruner) keepMembers(sh *shape, at metaField) {
	p.pruned = append(p.pruned, '{')
	for more := p.open('{', '}'); more; more = p.more('}') {
		quoted := p.scanner.key()
		key := unquote(quoted)
		if f, wanted := sh.member(key); wanted {
			p.separate()
			p.pruned = append(append(p.pruned, quoted...), ':')
			p.keep(f.shape, at.child(key))
		} else {
			p.drop(at.child(key))
		}
	}
	p.pruned = append(p.pruned, '}')
}

// separate appends a comma, unless an object or array has just been opened.
func (p *pruner) separate() {
	if last := p.pruned[len(p.pruned)-1]; last != '{' && last != '[' {
		p.pruned = append(p.pruned, ',')
	}
}

// drop reads one value and only records the metaFields in it.
func (p *pruner) drop(at metaField) {
	if at != atRoot && at != atMetadata || p.peek() != '{' {
		p.found[at] = p.raw()
		return
	}
	for more := p.open('{', '}'); more; more = p.more('}') {
		p.drop(at.child(unquote(p.scanner.key())))
	}
}

func (s scope) pruner() *pruner { return &pruner{shape: s.shape, kind: s.kind} }

// prune reads a whole object. The item is valid until the scratch is used again.
func (s scope) prune(space *scratch, body []byte) (*item, error) {
	p := s.pruner()
	p.pruned = space.pruned
	if err := p.readObject(body); err != nil {
		return nil, fmt.Errorf("kube: reading a %s: %w", s.kind, err)
	}
	space.pruned = p.pruned
	return &p.item, nil
}

type listMeta struct {
	Continue        string `json:"continue"`
	ResourceVersion string `json:"resourceVersion"`
}

// readList reads a whole list from src, and calls onMeta for its metadata and visit
// for each item, as they arrive.
func (p *pruner) readList(src io.Reader, onMeta func(listMeta), visit func(*item) error) (listMeta, error) {
	p.scanner = scanner{src: src, buf: p.buf[:0]}
	meta := p.list(onMeta, func() {
		if err := visit(&p.item); err != nil {
			p.fail(err)
		}
	})
	return meta, p.finish()
}

// list reads a list object, whose members may come in any order, or a bare array.
func (p *pruner) list(onMeta func(listMeta), visit func()) (meta listMeta) {
	if p.peek() == '[' {
		p.items(visit)
		return meta
	}
	isList := false
	for more := p.open('{', '}'); more; more = p.more('}') {
		switch string(unquote(p.scanner.key())) {
		case "items":
			isList = true
			p.items(visit)
		case "kind":
			isList = bytes.HasSuffix(unquote(p.raw()), []byte("List")) || isList
		case "metadata":
			if json.Unmarshal(p.raw(), &meta) != nil {
				p.fail(errors.New("the list's metadata is malformed"))
			} else {
				onMeta(meta)
			}
		default:
			p.skip()
		}
	}
	if !isList {
		p.fail(errors.New("the response is not a list"))
	}
	return meta
}

func (p *pruner) items(visit func()) {
	if p.peek() == 'n' {
		p.skip()
		return
	}
	for more := p.open('[', ']'); more; more = p.more(']') {
		p.release()
		p.object()
		if p.err == nil {
			visit()
		}
	}
}
